"""A dataset joined to its priors and to a run's traces. It can be asked while it is still reading them."""

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from ..cache import PriorCache, Priors
from ..configs.errors import CacheError, DatasetError, RunError
from ..detector.evaluation import suit_protocol
from ..detector.metrics import Scores, Verdicts, judge, score
from ..pipeline.cached_split import image_key, require_same_classes
from ..pipeline.datasets import Dataset, Split
from ..pipeline.datasets.masks import read_masks
from ..pipeline.progress import ProgressBar
from .findings import PRIORS, Finding, find, polygon_ious
from .runs import Run
from .tally import PolygonTally, Tally

log = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 64
_HASHING_THREADS = 4


class Inspection:
    """Images are numbered through the splits in turn. One thread calls `read` and `catch_up`; any may ask.

    For polygon IoU, open the dataset with `masks=True`.
    """

    def __init__(
        self, dataset: Dataset, cache: PriorCache | None, run: Run | None = None, *, split: str | None = None
    ) -> None:
        if cache:
            require_same_classes(dataset, cache)
        if run and run.card.classes != dataset.classes:
            raise RunError(f"{run.folder} finds {','.join(run.card.classes)}. Open the dataset with those classes.")
        self.dataset, self.cache, self.run = dataset, cache, run
        self.splits = {split: dataset.split(split)} if split else dict(dataset.splits)
        self.subjects = [*(run.traces.modes if run else ()), *([PRIORS] if cache else ())]
        self._starts = dict(zip(self.splits, np.cumsum([0, *map(len, self.splits.values())]).tolist(), strict=False))
        self.size = sum(map(len, self.splits.values()))
        self.is_read = np.zeros(self.size, bool)
        self.covered = {subject: np.zeros(self.size, bool) for subject in self.subjects}
        self.unreadable = np.zeros(self.size, bool)
        self.scores: dict[str, dict[str, Scores]] = {}  # by split and subject, for the splits that a run has traces of
        self.version = 0  # rises whenever the figures change
        self.is_done = False
        self._keys = np.zeros(self.size, "S32")
        self._tallies: dict[tuple[str, str], Tally] = defaultdict(lambda: Tally.empty(len(dataset.classes)))
        self._lock = threading.Lock()
        self._shards = 0
        self._warned: set[str] = set()

    def numbers(self, split: str | None) -> NDArray[np.int64]:
        return np.arange(self.size) if split is None else self._starts[split] + np.arange(len(self.splits[split]))

    def place(self, number: int) -> tuple[Split, int]:
        name = next(name for name in reversed(self.splits) if self._starts[name] <= number)
        return self.splits[name], number - self._starts[name]

    def name(self, number: int) -> str:
        """The image's path within the dataset, or else its folder and name: never where the dataset lies."""
        split, index = self.place(number)
        path, root = str(split.paths[index]), f"{self.dataset.root}{os.sep}"
        return printable(path[len(root) :] if path.startswith(root) else "/".join(path.rsplit(os.sep, 2)[1:]))

    @cached_property
    def folded_names(self) -> list[str]:
        return [self.name(number).casefold() for number in range(self.size)]

    def tally(self, subject: str, split: str | None = None) -> Tally:
        with self._lock:
            parts = [self._tallies[subject, name] for name in ([split] if split else self.splits)]
            return Tally.merged(parts, len(self.dataset.classes))

    def finding(self, subject: str, number: int) -> Finding | None:
        split, index = self.place(number)
        return find(subject, self._key(number), split.sizes[index], self.cache, self.run)

    def read(self, with_scores: bool = True, give_way: Callable[[], object] = lambda: None) -> None:
        """Reads every image's priors and traces. The order is random, so the first figures already stand for all.

        `give_way` is called between batches, and may wait for more urgent work.
        """
        if self.is_done:
            return
        random = np.random.default_rng(0)
        turns = zip_longest(*(_batches(random.permutation(self.numbers(name))) for name in self.splits))
        # Hashing goes batch by batch: running ahead, it would hold back the first figures and the server's answers.
        with ProgressBar("Reading priors", self.size) as bar, ThreadPoolExecutor(_HASHING_THREADS) as pool:
            for numbers in (batch for batch in chain.from_iterable(turns) if batch is not None):
                self._keys[numbers] = list(pool.map(self._key, numbers.tolist()))
                self.unreadable[numbers] = self._keys[numbers] == b""
                self._measure(numbers, self.subjects)
                bar.advance(steps=len(numbers))
                give_way()
        if self.run and with_scores:
            self.scores = {name: scores for name in self.splits if (scores := self._score(name))}
        self.is_done, self.version = True, self.version + 1

    def catch_up(self) -> None:
        """Reads the priors that a running precompute has added since."""
        if not self.cache or self.covered[PRIORS].all():
            return
        shards = len(list(self.cache.variant.polygons_folder(self.cache.folder).glob("*.h5")))
        if shards != self._shards:
            self._shards, self.cache = shards, PriorCache(self.cache.folder, self.cache.variant)
            is_new = np.isin(self._keys, np.array(self.cache.keys(), "S32")) & ~self.covered[PRIORS]
            for numbers in map(self.numbers, self.splits):
                for batch in _batches(numbers[is_new[numbers]]):
                    self._measure(batch, [PRIORS])

    def _key(self, number: int) -> str:
        split, index = self.place(number)
        return self._keys[number].decode() or image_key(split.paths[index])

    def _measure(self, numbers: NDArray[np.int64], subjects: Sequence[str]) -> None:
        """`numbers` are of one split."""
        split, _ = self.place(int(numbers[0]))
        for subject in subjects:
            found = {number: one for number in numbers.tolist() if (one := self._intact_finding(subject, number))}
            if not found:
                continue
            covered, findings = np.array(list(found)), list(found.values())
            part = split.take(covered - self._starts[split.name])
            verdicts = judge(self.dataset, part, [finding.detections for finding in findings])
            ious = self._polygon_ious(part, findings, verdicts)
            priors = [finding.source for finding in findings if isinstance(finding.source, Priors)]
            polygons = PolygonTally.of(priors, self.cache.variant.proposer.max_priors if self.cache else 0)
            with self._lock:
                tally = self._tallies[subject, split.name]
                tally.add(covered, part, findings, verdicts, ious)
                tally.polygons += polygons
                self.covered[subject][covered] = True
        self.is_read[numbers], self.version = True, self.version + 1

    def _intact_finding(self, subject: str, number: int) -> Finding | None:
        try:
            return self.finding(subject, number)
        except (CacheError, RunError) as error:
            self._warn(error)
            return None

    def _polygon_ious(self, split: Split, findings: Sequence[Finding], verdicts: Verdicts) -> NDArray[np.float64]:
        """[G] for each label that has a mask and that a prior found."""
        ious, rows = np.full(len(split.labels), np.nan), np.concatenate([finding.rows for finding in findings])
        for index, finding in enumerate(findings):
            if split.mask_files and isinstance(finding.source, Priors):
                first, end = split.offsets[index : index + 2]
                hit = np.flatnonzero(verdicts.finders[first:end] >= 0)
                try:
                    masks = read_masks(split, index, hit)
                except DatasetError as error:
                    self._warn(error)
                    continue
                ious[first + hit] = polygon_ious(finding.source.polygons, rows[verdicts.finders[first + hit]], masks)
        return ious

    def _score(self, name: str) -> dict[str, Scores]:
        """Each subject that covers all the images that the model was evaluated on, by the dataset's own protocol."""
        split, numbers = self.splits[name], self.numbers(name)
        evaluated = (numbers[self.covered[subject][numbers]] for subject in self.subjects if subject != PRIORS)
        numbers, scores = max(evaluated, key=len), {}
        for subject in self.subjects:
            if split.labelled and len(numbers) and self.covered[subject][numbers].all():
                found = [one.detections for number in numbers.tolist() if (one := self.finding(subject, number))]
                part = split.take(numbers - self._starts[name])
                scores[subject] = score(self.dataset, part, suit_protocol(found, self.dataset.protocol))
        return scores

    def _warn(self, error: Exception) -> None:
        if str(error) not in self._warned:  # one damaged shard holds many images
            self._warned.add(str(error))
            log.warning("%s", error)


def printable(name: str) -> str:
    """A file name need not be Unicode, but a page must."""
    return name if name.isascii() else os.fsencode(name).decode(errors="replace")


def _batches(numbers: NDArray[np.int64]) -> Iterable[NDArray[np.int64]]:
    return (numbers[start : start + _IMAGES_AT_ONCE] for start in range(0, len(numbers), _IMAGES_AT_ONCE))
