"""A training run from start to scores. It reads priors from the cache, and loads no foundation model."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...cache import PriorCache, Variant
from ...cache.files import locked, remove_partial_files
from ...configs.errors import CacheError, DatasetError
from ...configs.settings import Settings
from ...pipeline.cached_split import CachedSplit, default_folder
from ...pipeline.datasets import Dataset
from ...pipeline.hardware import Hardware, explaining_memory, find_hardware
from ..baseline import prior_detections
from ..checkpoint import Model, save_model
from ..evaluation import suit_protocol
from ..inference import SplitDetections, detect
from ..inputs.uncached import UncachedSplit
from ..metrics import Detections, Scores, display_thresholds, protocol_name, score
from .augment import TrainingBatches
from .loop import fit
from .plan import Plan, Request, check_start, make_plan, start_trainer
from .run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSummary:
    folder: Path
    steps: int
    priors_alone: Scores | None  # None for a model that takes no priors; its other two rows are the same
    with_priors: Scores
    without_priors: Scores

    def as_json(self) -> dict[str, Any]:
        return self.with_priors.as_json() | {
            "AP_without_priors": self.without_priors.figures["AP"],
            "AP_priors_alone": self.priors_alone and self.priors_alone.figures["AP"],
            "run": str(self.folder),
            "steps": self.steps,
        }


def check_trainable(
    dataset: Dataset, variant: Variant | None, settings: Settings, out: Path, protocol: str | None
) -> None:
    """Raises whatever would stop a run before its first step and can be known before its priors are computed."""
    if not all(name in dataset.splits and dataset.splits[name].labelled for name in ("train", "val")):
        raise DatasetError(f"Training needs labelled train and val splits. See what {dataset.root} has: `damm check`.")
    protocol_name(dataset, protocol)
    if RunFolder(out).stored_plan(Request.of(settings, variant)) is None:
        check_start(settings, variant)


def train(
    dataset: Dataset,
    cache: PriorCache | None,
    settings: Settings,
    out: Path | str | None = None,
    protocol: str | None = None,
) -> RunSummary:
    """Starts the run in `out`, continues it, or, if it is finished, only reports on it."""
    protocol, hardware = protocol_name(dataset, protocol), find_hardware(settings.machine)
    folder = RunFolder(default_folder(dataset.root) / "train" if out is None else Path(out))
    if cache is None and settings.queries.use_priors:
        raise CacheError("These settings use priors. Give a cache, or turn queries.appearance and queries.polygon off.")
    cache = cache if settings.queries.use_priors else None
    variant = None if cache is None else cache.variant
    check_trainable(dataset, variant, settings, folder.path, protocol)
    images, held_out = (
        UncachedSplit(dataset, name) if cache is None else CachedSplit(dataset, name, cache)
        for name in ("train", "val")
    )
    request = Request.of(settings, variant, images, held_out)

    with locked(folder.path), explaining_memory("Lower train.batch_size or input.max_pixels with --set."):
        remove_partial_files(folder.path)
        plan = folder.stored_plan(request)
        if plan is None:
            plan = make_plan(request, settings, dataset, images, hardware)
            folder.save_plan(plan)
        if folder.model.exists():
            log.info("%s is finished.", folder.path)
        else:
            _complete(plan, folder, settings, dataset, images, held_out, hardware)

    found = folder.load_detections()
    alone = None if cache is None else _score(dataset, held_out, prior_detections(held_out), protocol)
    rows = (_score(dataset, held_out, one, protocol) for one in (found.with_priors, found.without_priors))
    return RunSummary(folder.path, plan.steps, alone, *rows)


def _detect(model: Model, images: CachedSplit, settings: Settings) -> SplitDetections:
    found = detect(model, images if settings.queries.use_priors else images.split, settings.machine)
    return replace(found, with_priors=found.with_priors or found.without_priors)


def _score(dataset: Dataset, images: CachedSplit, detections: list[Detections], protocol: str) -> Scores:
    return score(dataset, images.split, suit_protocol(detections, protocol), protocol=protocol)


def _complete(
    plan: Plan,
    folder: RunFolder,
    settings: Settings,
    dataset: Dataset,
    images: CachedSplit,
    held_out: CachedSplit,
    hardware: Hardware,
) -> None:
    card, resuming = plan.card, folder.state.exists()
    trainer = start_trainer(card, settings, plan.steps, hardware, pretrained=not resuming)
    if resuming:
        folder.load_state(trainer)
    log.info(
        "%s %d steps (%.1f epochs) at %dx%d on %s in %s. Curves: tensorboard --logdir %s",
        f"Continuing from step {trainer.step} of" if resuming else "Training for",
        *(plan.steps, plan.steps * settings.train.batch_size / images.readable.sum(), *card.canvas),
        *(hardware.device, hardware.precision, folder.curves),
    )
    model = Model(card, trainer.ema.module)

    watched = held_out.take(
        np.unique(np.linspace(0, len(held_out) - 1, settings.train.validation_images, dtype=np.int64))
    )

    def validate() -> dict[str, float]:
        found = vars(_detect(model, watched, settings))
        return {
            f"AP_{mode}": _score(dataset, watched, found[mode], dataset.protocol).figures["AP"] or 0 for mode in found
        }

    batches = TrainingBatches(images, settings, card.canvas, plan.steps)
    fit(trainer, batches, folder, validate, plan.validations, settings.machine.save_seconds)

    found = _detect(model, held_out, settings)
    folder.save_detections(found)
    thresholds = {
        "thresholds": tuple(display_thresholds(dataset, held_out.split, found.with_priors)),
        "thresholds_without_priors": tuple(display_thresholds(dataset, held_out.split, found.without_priors)),
    }
    save_model(Model(card.model_copy(update=thresholds), model.network), folder.model)
    folder.state.unlink()
