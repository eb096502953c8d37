"""What each rank does: plan, train, and detect in the validation split. The first one writes the run's folder."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ...configs.settings import Settings
from ...pipeline.cached_split import CachedSplit
from ...pipeline.datasets import Dataset
from ...pipeline.hardware import explaining_memory, find_hardware
from ...pipeline.ranks import Ranks
from ..checkpoint import Model, save_model
from ..evaluation import suit_protocol
from ..inference import SplitDetections, detect
from ..metrics import Detections, Scores, display_thresholds, score
from ..team import Team
from ..tracing import Recorder
from .loop import fit
from .plan import Plan, Request, make_plan, start_training
from .run_folder import RunFolder
from .trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    request: Request
    settings: Settings
    dataset: Dataset
    images: CachedSplit
    held_out: CachedSplit
    folder: RunFolder

    def score(self, images: CachedSplit, detections: list[Detections], protocol: str) -> Scores:
        return score(self.dataset, images.split, suit_protocol(detections, protocol), protocol=protocol)


def complete(job: Job, ranks: Ranks) -> None:
    with (
        Team(ranks, find_hardware(job.settings.machine).device) as team,
        explaining_memory("Even one canvas at a time is too much: lower input.max_pixels, or give `--preset small`."),
    ):
        plan = job.folder.stored_plan(job.request)
        if team.any(plan is None) or plan is None:
            plan = make_plan(job.request, job.settings, job.dataset, job.images, team)
            if team.is_first:
                job.folder.save_plan(plan)
        trainer = _train(job, plan, team)
        _finish(job, plan, trainer)


def _train(job: Job, plan: Plan, team: Team) -> Trainer:
    folder, resuming = job.folder, job.folder.state.exists()
    trainer, batches = start_training(plan, job.settings, job.images, team, pretrained=not resuming)
    if resuming:
        folder.load_state(trainer)
    team.ranks.require_one_job(
        [plan.model_dump_json(), trainer.step, trainer.hardware.precision], folder.path, "an --out"
    )
    device = trainer.hardware.device
    log.info(
        "%s %d steps (%.1f epochs) at %dx%d on %s in %s. Curves: tensorboard --logdir %s",
        f"Continuing from step {trainer.step} of" if resuming else "Training for",
        *(plan.steps, plan.steps * plan.batch_size / job.images.readable.sum(), *plan.card.canvas),
        f"{team.count} {device.type} ranks, {plan.batch_size} canvases a step," if team.count > 1 else device,
        *(trainer.hardware.precision, folder.curves),
    )
    most = job.settings.train.validation_images
    watched = job.held_out.take(np.unique(np.linspace(0, len(job.held_out) - 1, most, dtype=np.int64)))

    def validate() -> dict[str, float]:
        found = vars(_detect(job, plan, trainer, watched))
        return {
            f"AP_{mode}": job.score(watched, found[mode], job.dataset.protocol).figures["AP"] or 0 for mode in found
        }

    fit(trainer, batches, folder, validate, plan.validations, job.settings.machine.save_seconds)
    return trainer


def _finish(job: Job, plan: Plan, trainer: Trainer) -> None:
    recorder, split = Recorder(job.held_out), job.held_out.split
    found = _detect(job, plan, trainer, job.held_out, recorder)
    if not trainer.team.is_first:
        return
    job.folder.save_detections(found)
    thresholds = {
        "thresholds": tuple(display_thresholds(job.dataset, split, found.with_priors)),
        "thresholds_without_priors": tuple(display_thresholds(job.dataset, split, found.without_priors)),
    }
    save_model(Model(plan.card.model_copy(update=thresholds), trainer.average), job.folder.model)
    job.folder.state.unlink()
    recorder.store(job.folder.path)


def _detect(
    job: Job, plan: Plan, trainer: Trainer, images: CachedSplit, recorder: Recorder | None = None
) -> SplitDetections:
    # Ranks share out whole batches, so all take the smallest size that has been found to fit.
    sizes = filter(None, trainer.team.collect(trainer.backpropagate.pass_size))
    machine = job.settings.machine.model_copy(update={"pass_size": min(sizes, default=None)})
    found = detect(Model(plan.card, trainer.average), images, machine, recorder=recorder, team=trainer.team)
    return replace(found, with_priors=found.with_priors or found.without_priors)
