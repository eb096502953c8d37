"""One precompute job: what is missing, who computes it, and what came of it."""

import logging
import time
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...cache import PriorCache, Proposals
from ...cache.store import CacheWriter, holding
from ...cache.variants import fingerprint
from ...configs.settings import Settings
from ..cached_split import default_folder, image_keys
from ..datasets import Dataset
from ..hardware import find_devices
from ..prior_maker import PriorMaker
from ..progress import ProgressBar, track
from ..ranks import Ranks
from .images import Batch, ImageList
from .processes import Job, compute_in_processes
from .recall import RecallMeter
from .threads import Outcome, compute_in_threads

log = logging.getLogger(__name__)

_FIRST_REPORT_SECONDS = 30  # each later one waits four times as long


@dataclass(frozen=True)
class PrecomputeSummary:
    """Of the whole job, on every rank."""

    cache: PriorCache
    images: int
    computed: int
    reused: int
    failed: int
    priors: int
    unproposed_classes: list[str]
    seconds: float
    rank: int  # 0 unless torchrun started several

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"cache": str(self.cache.folder), "variant": self.cache.variant.id}


@dataclass
class _Tally:
    threshold: float
    images: int = 0
    priors: int = 0
    proposed: set[int] = field(default_factory=set)  # class ids

    def add(self, proposals: Proposals) -> None:
        self.images, self.priors = self.images + 1, self.priors + len(proposals)
        self.proposed.update(np.flatnonzero(proposals.reaching(self.threshold).any(0)).tolist())


def precompute(dataset: Dataset, settings: Settings, cache: Path | str | None = None) -> PrecomputeSummary:
    """Computes the priors of every image in every split. An unreadable image is named and skipped."""
    started, ranks, images = time.monotonic(), Ranks.launched(), ImageList.of(dataset)
    folder = default_folder(dataset.root) / "cache" if cache is None else Path(cache)
    maker, devices = PriorMaker(dataset.classes, settings, dataset.prompts), find_devices(settings.machine)
    variant, batches = maker.variant, images.batches(maker.hardware.images_in_batch)
    if ranks.is_first:
        others = f", as one of {ranks.count} ranks" if ranks.count > 1 else ""
        log.info("Priors %s in %s, on %s%s", variant.describe(), folder, ", ".join(devices), others)

    with holding(folder, variant) if ranks.is_first else nullcontext():
        ranks.require_one_job([variant.id, fingerprint(batches=batches)], variant.polygons_folder(folder), "a --cache")
        stored, tally = PriorCache(folder, variant), _Tally(settings.proposer.threshold)
        batches = _drop_cached(batches[ranks.own :: ranks.count], images, stored, tally)
        reused = tally.images
        if len(devices) > 1:
            outcomes = compute_in_processes(Job(settings, dataset.prompts, stored, images, batches), devices)
        else:
            outcomes = compute_in_threads(maker, stored, images, batches)
        with CacheWriter(stored, maker.provenance, settings.machine.save_seconds) as writer, closing(outcomes):
            meter = RecallMeter(dataset, tally.threshold) if ranks.is_first else None
            _store(outcomes, sum(map(len, batches)), writer, tally, meter)
        shares = ranks.gather([tally.images - reused, reused, tally.priors, list(tally.proposed)])

    computed, reused, priors = (sum(share[column] for share in shares) for column in range(3))
    proposed = {class_id for share in shares for class_id in share[3]}
    unproposed = [name for class_id, name in enumerate(variant.classes) if class_id not in proposed]
    if unproposed and computed + reused and ranks.is_first:
        log.warning(
            "No priors for: %s. The detector learns these from the labels alone. "
            "Plainer words in --prompt, or a lower --threshold, may find them.",
            ", ".join(unproposed),
        )
    counts = len(images.paths), computed, reused, len(images.paths) - computed - reused, priors
    return PrecomputeSummary(PriorCache(folder, variant), *counts, unproposed, time.monotonic() - started, ranks.own)


def _drop_cached(batches: list[Batch], images: ImageList, cache: PriorCache, tally: _Tally) -> list[Batch]:
    """The batches without their cached images, which are counted."""
    if cache.is_empty:
        return batches  # so that a first run starts at once, rather than after reading every file
    numbers, cached = sorted(number for batch in batches for number in batch), set()
    keys = image_keys(images.paths[numbers], "images")
    for number, key in track(zip(numbers, keys, strict=True), "Counting priors", len(keys)):
        if key in cache and (proposals := cache.proposals(key)) is not None:
            tally.add(proposals)
            cached.add(number)
    return [missing for batch in batches if (missing := [number for number in batch if number not in cached])]


def _store(
    outcomes: Generator[Outcome], total: int, writer: CacheWriter, tally: _Tally, meter: RecallMeter | None
) -> None:
    started, report_after = time.monotonic(), _FIRST_REPORT_SECONDS
    with ProgressBar("Priors", total) as bar:
        for outcome in outcomes:
            writer.add({key: priors for _, key, priors in outcome.done})
            for failure in outcome.failures:
                log.error("Skipped: %s", failure)
            for number, _, priors in outcome.done:
                tally.add(priors.proposals)
                if meter:
                    meter.add(number, priors.proposals)
            bar.advance(steps=len(outcome.done) + len(outcome.failures))
            if meter and bar.remaining is not None and time.monotonic() - started >= report_after:
                report_after *= 4
                log.info("After %d images, %s to go. %s", meter.images, bar.remaining, meter.describe())
    if meter and meter.images:
        log.info("Of the %d images just computed: %s", meter.images, meter.describe())
