"""The figures that a protocol reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .pooled import Pool, Truths

SIZE_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}  # areas, ends included


@dataclass(frozen=True)
class Recall:
    """The percentage of objects found, whatever their class."""

    iou: float
    overall: float | None
    by_size: Mapping[str, float | None]
    by_occlusion: Mapping[str, float | None]  # empty where occlusion is not labelled


@dataclass(frozen=True)
class ClassScores:
    objects: int
    ap: float | None
    ap50: float | None
    recall: float | None


@dataclass(frozen=True)
class Scores:
    """Figures are in percent, or None where there is nothing to average."""

    protocol: str
    title: str
    images: int
    max_detections: int | None
    figures: Mapping[str, float | None]  # AP, AP50, AP75 and the protocol's others
    classes: Mapping[str, ClassScores]
    recall: Recall
    notes: tuple[str, ...] = ()  # what a reader must know before comparing these figures with others
    coco: Scores | None = None  # beside any other protocol
    is_agreement: bool = False  # the labels are a model's

    @property
    def per_class(self) -> dict[str, float | None]:
        return {name: scores.ap for name, scores in self.classes.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "measures": "agreement" if self.is_agreement else "accuracy",
            **self.figures,
            "per_class": self.per_class,
            "recall": self.recall.overall,
            "recall_iou": self.recall.iou,
            "recall_by_size": dict(self.recall.by_size),
            "recall_by_occlusion": dict(self.recall.by_occlusion),
            "max_detections": self.max_detections,
            "images": self.images,
            "notes": list(self.notes),
            **({"coco": self.coco.as_json()} if self.coco else {}),
        }


def percent(values: NDArray[Any], weights: NDArray[np.int64] | None = None) -> float | None:
    """The mean of the values that are not NaN. `weights` follow the last axis."""
    known = ~np.isnan(values)
    if not known.any():
        return None
    known_weights = None if weights is None else np.broadcast_to(weights, values.shape)[known]
    return 100 * float(np.average(values[known], weights=known_weights))


def within(areas: NDArray[np.float64], limits: tuple[float, float]) -> NDArray[np.bool_]:
    return (areas >= limits[0]) & (areas <= limits[1])


def class_recalls(
    outcomes: NDArray[np.bool_], class_ids: NDArray[np.int64], objects: NDArray[np.int64]
) -> NDArray[np.float64]:
    """[T, C] the share of each class's `objects` [C] that the hits in `outcomes` [T, N] make up; NaN without any."""
    hits = np.array([np.bincount(class_ids[level], minlength=len(objects)) for level in outcomes])
    return hits / np.where(objects > 0, objects, np.nan)


def describe_recall(pool: Pool, objects: Truths, recalled: NDArray[np.bool_], iou: float) -> Recall:
    """`recalled` [G] marks the `objects` that were found."""
    levels = pool.occlusion_levels if (objects.occlusions >= 0).any() else ()
    return Recall(
        iou,
        percent(recalled),
        {size: percent(recalled[within(objects.areas, limits)]) for size, limits in SIZE_RANGES.items()},
        {level: percent(recalled[objects.occlusions == index]) for index, level in enumerate(levels)},
    )


def describe_classes(
    pool: Pool, objects: Truths, recalled: NDArray[np.bool_], ap: NDArray[np.float64], ap50: NDArray[np.float64]
) -> dict[str, ClassScores]:
    """`ap` and `ap50` are [T, C], to be averaged over thresholds."""
    counts = np.bincount(objects.class_ids, minlength=len(pool.classes))
    recalls = class_recalls(recalled[None], objects.class_ids, counts)
    return {
        name: ClassScores(int(counts[index]), *(percent(values[:, index]) for values in (ap, ap50, recalls)))
        for index, name in enumerate(pool.classes)
    }


def cap_notes(cap: int | None, groups: NDArray[np.int64]) -> tuple[str, ...]:
    """Says so if the cap puts objects out of reach. `groups` [G] holds what the cap applies to, for each object."""
    if cap is None:
        return ()
    beyond = int(np.maximum(np.unique_counts(groups).counts - cap, 0).sum())
    if not beyond:
        return ()
    return (f"The cap of {cap} detections puts {beyond} of {len(groups)} objects out of reach; see --max-detections.",)
