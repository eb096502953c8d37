"""The one precision-recall curve, and the ways in which benchmarks reduce it to a number."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .matching import FALSE, HIT


@dataclass(frozen=True)
class Curve:
    """Recall moves only at a hit, so the hits describe the whole curve."""

    false_before: NDArray[np.int64]  # [H] false detections ranked above each hit
    objects: int

    @classmethod
    def of(cls, outcomes: NDArray[np.int8], objects: int) -> Curve:
        """`outcomes` [D] is in order of falling score."""
        return cls(np.searchsorted(np.flatnonzero(outcomes == FALSE), np.flatnonzero(outcomes == HIT)), objects)

    @property
    def hits(self) -> NDArray[np.int64]:
        return np.arange(1, len(self.false_before) + 1)

    @property
    def precisions(self) -> NDArray[np.float64]:
        return self.hits / (self.hits + self.false_before)

    @property
    def envelope(self) -> NDArray[np.float64]:
        return np.maximum.accumulate(self.precisions[::-1])[::-1]

    def all_point_ap(self) -> float:
        return float(self.envelope.sum() / self.objects)

    def sampled_ap(self, recalls: NDArray[np.float64]) -> float:
        return float(np.append(self.envelope, 0)[np.searchsorted(self.hits / self.objects, recalls)].mean())

    def trapezoid_ap(self) -> float:
        """Trapezoids between raw points. The first-ranked detection has no point before it, and so adds nothing."""
        ranked_above = self.hits - 1 + self.false_before
        precisions_before = (self.hits - 1) / np.maximum(ranked_above, 1)
        return float(((precisions_before + self.precisions) / 2)[ranked_above > 0].sum() / self.objects)

    def log_average_miss_rate(self, false_per_image: NDArray[np.float64], images: int) -> float:
        misses = 1 - np.searchsorted(self.false_before / images, false_per_image) / self.objects
        return float(misses.prod() ** (1 / len(misses)))

    def f1_scores(self) -> NDArray[np.float64]:
        """[H] the F1 of stopping at each hit."""
        return 2 * self.hits / (self.hits + self.false_before + self.objects)


def class_slices(class_ids: NDArray[np.int64], class_count: int) -> list[slice]:
    """Where each class lies in the sorted `class_ids` [D]."""
    bounds = np.searchsorted(class_ids, np.arange(class_count + 1))
    return [slice(bounds[index], bounds[index + 1]) for index in range(class_count)]


def measure_classes(
    outcomes: NDArray[np.int8],
    class_ids: NDArray[np.int64],
    objects: NDArray[np.int64],
    measure: Callable[[Curve], float],
) -> NDArray[np.float64]:
    """[T, C] the measure of each class's curve, or NaN for a class without `objects` [C].

    `outcomes` [T, D] and `class_ids` [D] are in order of class and then of falling score.
    """
    values = np.full((len(outcomes), len(objects)), np.nan)
    for class_id, rows in enumerate(class_slices(class_ids, len(objects))):
        if objects[class_id]:
            values[:, class_id] = [measure(Curve.of(level[rows], objects[class_id])) for level in outcomes]
    return values
