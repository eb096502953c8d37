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
    team = Team(ranks, find_hardware(job.settings.machine).device)
    with explaining_memory("Even one canvas at a time is too much: lower input.max_pixels, or give `--preset small`."):
        plan = job.folder.stored_plan(job.request)
        if team.any(plan is None) or plan is None:
            plan = make_plan(job.request, job.settings, job.dataset, job.images, team)
            if team.is_first:
                job.folder.save_plan(plan)
        _finish(job, _train(job, plan, team), team)


def _train(job: Job, plan: Plan, team: Team) -> Model:
    folder, machine, resuming = job.folder, job.settings.machine, job.folder.state.exists()
    trainer, batches = start_training(plan, job.settings, job.images, team, pretrained=not resuming)
    if resuming:
        folder.load_state(trainer)
    team.ranks.require_one_job([plan.model_dump_json(), trainer.step], folder.path, "an --out")
    device = trainer.hardware.device
    log.info(
        "%s %d steps (%.1f epochs) at %dx%d on %s in %s. Curves: tensorboard --logdir %s",
        f"Continuing from step {trainer.step} of" if resuming else "Training for",
        *(plan.steps, plan.steps * plan.batch_size / job.images.readable.sum(), *plan.card.canvas),
        f"{team.count} {device.type} ranks, {plan.batch_size} canvases a step," if team.count > 1 else device,
        *(trainer.hardware.precision, folder.curves),
    )
    model, most = Model(plan.card, trainer.average), job.settings.train.validation_images
    watched = job.held_out.take(np.unique(np.linspace(0, len(job.held_out) - 1, most, dtype=np.int64)))

    def validate() -> dict[str, float]:
        found = vars(_detect(job, model, watched, team))
        return {
            f"AP_{mode}": job.score(watched, found[mode], job.dataset.protocol).figures["AP"] or 0 for mode in found
        }

    fit(trainer, batches, folder, validate, plan.validations, machine.save_seconds)
    return model


def _finish(job: Job, model: Model, team: Team) -> None:
    recorder, split = Recorder(job.held_out), job.held_out.split
    found = _detect(job, model, job.held_out, team, recorder)
    if not team.is_first:
        return
    job.folder.save_detections(found)
    thresholds = {
        "thresholds": tuple(display_thresholds(job.dataset, split, found.with_priors)),
        "thresholds_without_priors": tuple(display_thresholds(job.dataset, split, found.without_priors)),
    }
    save_model(Model(model.card.model_copy(update=thresholds), model.network), job.folder.model)
    job.folder.state.unlink()
    recorder.store(job.folder.path)


def _detect(
    job: Job, model: Model, images: CachedSplit, team: Team, recorder: Recorder | None = None
) -> SplitDetections:
    found = detect(model, images, job.settings.machine, recorder=recorder, team=team)
    return replace(found, with_priors=found.with_priors or found.without_priors)
