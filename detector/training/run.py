"""A training run from start to scores. It reads priors from the cache, and loads no foundation model."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...cache import PriorCache, Variant
from ...cache.files import locked, remove_partial_files
from ...configs.errors import CacheError, DatasetError
from ...configs.settings import Settings
from ...pipeline.cached_split import CachedSplit, default_folder
from ...pipeline.datasets import Dataset
from ...pipeline.hardware import find_devices
from ...pipeline.ranks import Ranks
from ..baseline import prior_detections
from ..inputs.uncached import UncachedSplit
from ..labelling import label_with_priors, teaches_itself, without_prior_inputs
from ..metrics import Scores, protocol_name
from .job import Job, complete
from .launching import complete_on
from .plan import Request, check_start
from .restoring import restore_traces
from .run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSummary:
    folder: Path
    steps: int
    priors_alone: Scores | None  # None for a model that takes no priors; its other two rows are the same
    with_priors: Scores
    without_priors: Scores
    dataset: Dataset  # with the labels that it was trained and scored on
    rank: int = 0  # under torchrun, every rank gets a summary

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
    if teaches_itself(dataset):
        settings, variant = without_prior_inputs(settings), None
    elif not all(name in dataset.splits and dataset.splits[name].labelled for name in ("train", "val")):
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
    """Starts the run in `out`, continues it, or, if it is finished, only reports on it.

    Images without labels get the cache's priors as their targets, and the detector then takes no priors.
    It uses every device of `settings.machine`. Under torchrun, each rank must call it.
    """
    if teaches_itself(dataset):
        if cache is None:
            raise CacheError(f"{dataset.root} has no labels, so training needs its priors. Run `damm precompute`.")
        dataset = label_with_priors(dataset, cache, settings.train.label_threshold)
        settings = without_prior_inputs(settings)
    protocol, devices, ranks = protocol_name(dataset, protocol), find_devices(settings.machine), Ranks.launched()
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
    job = Job(Request.of(settings, variant, images, held_out), settings, dataset, images, held_out, folder)

    with locked(folder.path) if ranks.is_first else nullcontext():
        if ranks.is_first:
            remove_partial_files(folder.path)
        ranks.require_one_job(job.request.model_dump(mode="json"), folder.path, "an --out")
        plan = folder.stored_plan(job.request)
        devices = devices[: plan.batch_size if plan else settings.train.batch_size]  # each needs a canvas
        if folder.model.exists():
            log.info("%s is finished.", folder.path)
        elif ranks.count == 1 and len(devices) > 1:
            complete_on(devices, job)
        else:
            complete(job, ranks)
        ranks.gather(None)  # the first has written everything

    plan, found = folder.stored_plan(job.request), folder.load_detections()
    assert plan is not None
    has_priors = plan.card.priors is not None
    if ranks.is_first:
        restore_traces(folder.path, held_out, found if has_priors else replace(found, with_priors=[]), settings.machine)
    alone = job.score(held_out, prior_detections(held_out), protocol) if has_priors else None
    rows = (job.score(held_out, one, protocol) for one in (found.with_priors, found.without_priors))
    return RunSummary(folder.path, plan.steps, alone, *rows, dataset=dataset, rank=ranks.own)
