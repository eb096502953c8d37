"""What one subject found in the images read so far, in a form that answers for any score threshold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..cache import Priors
from ..detector.metrics import Verdicts
from ..detector.metrics.matching import FALSE, HIT
from ..detector.metrics.scores import SIZE_RANGES
from ..detector.traces import Trace
from ..pipeline.datasets import Kind, Split
from .findings import Finding

LEVELS = 101  # a score's level is its hundredths
NO_LEVEL = -1
QUALITY_BINS = 20

_SIZE_LIMITS = [low for low, _ in SIZE_RANGES.values()][1:]
# A few bytes for each detection and object, as there may be tens of millions.
_DETECTION = np.dtype([("image", "i4"), ("class", "i2"), ("level", "i1"), ("outcome", "i1"), ("quality", "f2")])
_OBJECT = np.dtype(
    [
        *(("image", "i4"), ("class", "i2"), ("size", "i1")),
        *(("level", "i1"), ("query_kind", "i1"), ("iou", "f2")),  # of the detection that found it
        *(("confused_level", "i1"), ("confused_class", "i2")),  # of the one that took it for another class
    ]
)


def rounded_down(scores: NDArray[np.floating]) -> NDArray[np.int64]:
    """In ten-thousandths, which the page compares with its threshold. A float32 0.29 lies a hair below 0.29."""
    return np.floor(scores.astype(np.float64) * 1e4 + 0.01).astype(np.int64).clip(0, 10**4)


def level_of(threshold: float) -> int:
    return round(100 * threshold)


@dataclass
class PolygonTally:
    """What can be said of priors without the dataset."""

    images: int = 0
    full_images: int = 0  # with as many priors as are allowed
    fallbacks: int = 0
    vertices: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1025, np.int64))  # polygons by vertex count
    qualities: NDArray[np.int64] = field(default_factory=lambda: np.zeros(QUALITY_BINS, np.int64))
    quality_sum: float = 0

    @classmethod
    def of(cls, images: Iterable[Priors], max_priors: int) -> Self:
        tally = cls()
        for polygons in (priors.polygons for priors in images):
            traced = ~polygons.fallbacks
            tally.images += 1
            tally.full_images += len(polygons) >= max_priors
            tally.fallbacks += int(polygons.fallbacks.sum())
            ends = np.append(0, polygons.ring_sizes.cumsum())[polygons.ring_counts.cumsum()]
            np.add.at(tally.vertices, np.diff(ends, prepend=0)[traced].clip(max=len(tally.vertices) - 1), 1)
            tally.qualities += share_histogram(polygons.qualities[traced])
            tally.quality_sum += float(polygons.qualities[traced].sum())
        return tally

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values(), strict=True))


def share_histogram(shares: NDArray[np.floating]) -> NDArray[np.int64]:
    """[QUALITY_BINS] counts of values from 0 to 1."""
    return np.bincount((shares * QUALITY_BINS).astype(np.int64).clip(0, QUALITY_BINS - 1), minlength=QUALITY_BINS)


@dataclass
class Tally:
    counts: NDArray[np.int64]  # [3, C, 3, LEVELS] detections by outcome, class, size and level
    detection_parts: list[NDArray[Any]] = field(default_factory=lambda: [np.zeros(0, _DETECTION)])
    object_parts: list[NDArray[Any]] = field(default_factory=lambda: [np.zeros(0, _OBJECT)])
    images: int = 0
    polygons: PolygonTally = field(default_factory=PolygonTally)

    @classmethod
    def empty(cls, class_count: int) -> Self:
        return cls(np.zeros((3, class_count, len(SIZE_RANGES), LEVELS), np.int64))

    @classmethod
    def merged(cls, tallies: Sequence[Self], class_count: int) -> Self:
        """A copy, which later additions to its parts do not change."""
        return reduce(add, tallies, cls.empty(class_count))

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values(), strict=True))

    def add(
        self, numbers: NDArray[np.int64], split: Split, findings: Sequence[Finding], verdicts: Verdicts, ious: NDArray
    ) -> None:
        """`split` holds just the images with these `numbers` [I]. `ious` [G] is each label's polygon IoU, or NaN."""
        found, labels, is_object = verdicts.found, split.labels, split.labels.kinds == Kind.OBJECT
        finders, confusers = verdicts.finders[is_object], verdicts.confusers[is_object]
        levels = rounded_down(found.scores) // 100
        qualities, kinds = map(np.concatenate, zip(*map(_qualities_and_kinds, findings), strict=True))
        sizes, object_sizes = (np.searchsorted(_SIZE_LIMITS, areas) for areas in (found.areas, labels.areas))
        sizes[finders[finders >= 0]] = object_sizes[is_object][finders >= 0]  # a hit has its object's size
        np.add.at(self.counts, (verdicts.outcomes, found.class_ids, sizes, levels), 1)

        columns = (numbers[found.images], found.class_ids, levels, verdicts.outcomes, qualities)
        self.detection_parts.append(np.rec.fromarrays(columns, _DETECTION))
        levels, kinds, class_ids = (np.append(column, [NO_LEVEL]) for column in (levels, kinds, found.class_ids))
        owners = np.repeat(numbers, np.diff(split.offsets))
        columns = (
            *(column[is_object] for column in (owners, labels.class_ids, object_sizes)),
            *(levels[finders], kinds[finders], ious[is_object], levels[confusers], class_ids[confusers]),
        )
        self.object_parts.append(np.rec.fromarrays(columns, _OBJECT))
        self.images += len(numbers)

    def detections(self) -> NDArray[Any]:
        return _joined(self.detection_parts, _DETECTION)

    def objects(self) -> NDArray[Any]:
        return _joined(self.object_parts, _OBJECT)

    def default_threshold(self) -> float:
        """The best for all classes together or, where nothing was hit, the median score if that is below a half."""
        reaching = at_or_above(self.counts.sum((1, 2)))
        if (level := best_level(reaching, sum(map(len, self.object_parts)))) is None:
            kept = reaching.sum(0)
            level = min(50, int(np.flatnonzero(2 * kept >= kept[0])[-1]))
        return level / 100


def at_or_above(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """[..., LEVELS] counts at each level -> what a threshold at each level keeps."""
    return counts[..., ::-1].cumsum(-1)[..., ::-1]


def best_level(reaching: NDArray[np.int64], objects: int) -> int | None:
    """The highest level with the best F1, given [3, LEVELS] detections kept by outcome. None without a hit."""
    if not reaching[HIT, 0]:
        return None
    f1_scores = 2 * reaching[HIT] / (reaching[HIT] + reaching[FALSE] + objects)
    return LEVELS - 1 - int(f1_scores[::-1].argmax())


def _qualities_and_kinds(finding: Finding) -> tuple[NDArray[Any], NDArray[Any]]:
    """[N] each detection's mask quality if it is a prior's, and its query's kind if it is a model's."""
    unknown = np.full(len(finding.rows), -1)
    if isinstance(finding.source, Trace):
        return unknown, finding.source.kinds[finding.rows]
    return finding.source.polygons.qualities[finding.rows], unknown


def _joined(parts: list[NDArray[Any]], record: np.dtype) -> NDArray[Any]:
    """As bytes, because NumPy joins records field by field, which is many times slower."""
    return np.frombuffer(b"".join(part.data for part in parts), record)
