"""A whole split's detections and labels as flat arrays, so that no protocol loops over images."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...configs.errors import ResultsError
from ...pipeline.boxes import box_areas
from ...pipeline.datasets.records import ANY_CLASS, Dataset, Kind, Split
from .detections import NOT_SCORED, Detections, SubmittedRows

ALL_CLASSES = "all classes"


def run_starts(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each run of equal keys begins."""
    return np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))


def places_within(groups: NDArray[np.int64], priorities: NDArray[np.int64]) -> NDArray[np.int64]:
    """[N] each row's place, from 0, among the rows of its group. Priorities are distinct, and the lowest is first."""
    order = np.argsort(groups * (priorities.max(initial=0) + 1) + priorities)
    starts = run_starts(groups[order])
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    return places


class Columns:
    """A dataclass of equally long arrays, whose rows are picked together."""

    def __getitem__(self: Any, rows: NDArray[Any]) -> Any:
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return type(self)(*(getattr(self, column.name).take(rows, axis=0) for column in fields(self)))


@dataclass(frozen=True)
class Found(Columns):
    images: NDArray[np.int64]  # [D] index into the split
    boxes: NDArray[np.float64]  # [D, 4] xyxy
    class_ids: NDArray[np.int64]  # [D]
    scores: NDArray[np.float64]  # [D]
    ranks: NDArray[np.int64]  # [D] by falling score; ties go by image id and then by row, as in pycocotools

    def __len__(self) -> int:
        return len(self.images)

    @property
    def areas(self) -> NDArray[np.float64]:
        return box_areas(self.boxes)

    def by_class_and_rank(self) -> Self:
        """The order in which detections claim objects, and in which curves count them."""
        return self[np.argsort(self.class_ids * (self.ranks.max(initial=0) + 1) + self.ranks)]


@dataclass(frozen=True)
class Truths(Columns):
    images: NDArray[np.int64]  # [G] index into the split
    boxes: NDArray[np.float64]  # [G, 4] xyxy
    class_ids: NDArray[np.int64]  # [G]
    kinds: NDArray[np.uint8]  # [G] Kind
    areas: NDArray[np.float64]  # [G]
    occlusions: NDArray[np.int8]  # [G]

    @classmethod
    def of(cls, split: Split) -> Self:
        labels, images = split.labels, np.repeat(np.arange(len(split)), np.diff(split.offsets))
        return cls(images, labels.boxes, labels.class_ids, labels.kinds, labels.areas, labels.occlusions)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def is_object(self) -> NDArray[np.bool_]:
        return self.kinds == Kind.OBJECT

    @property
    def is_area(self) -> NDArray[np.bool_]:
        return (self.kinds == Kind.CROWD) | (self.kinds == Kind.REGION)

    def in_every_class(self, class_count: int) -> Self:
        """Each box of no particular class, repeated once for every class."""
        rows = np.repeat(np.arange(len(self)), np.where(self.class_ids == ANY_CLASS, class_count, 1))
        repeated = self[rows]
        copy_number = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return replace(repeated, class_ids=np.where(repeated.class_ids == ANY_CLASS, copy_number, repeated.class_ids))

    def reversed(self) -> Self:
        """The matcher gives a tie to the later box; this gives it to the earlier one."""
        return self[np.arange(len(self))[::-1]]


@dataclass(frozen=True)
class Pool:
    """Everything that a protocol scores. Both tables are in the split's image order."""

    split: Split
    classes: tuple[str, ...]
    occlusion_levels: tuple[str, ...]
    found: Found
    truths: Truths
    in_file_order: bool

    def scored_only(self) -> Self:
        return replace(self, found=self.found[self.found.class_ids != NOT_SCORED])

    def as_one_class(self) -> Self:
        if len(self.classes) == 1 and not self.found.class_ids.any():
            return self
        return replace(
            self,
            classes=(ALL_CLASSES,),
            found=replace(self.found, class_ids=np.zeros_like(self.found.class_ids)),
            truths=replace(self.truths, class_ids=np.zeros_like(self.truths.class_ids)),
        )

    def best_per_image(self, cap: int | None) -> Self:
        if cap is None:
            return self
        return replace(self, found=self.found[places_within(self.found.images, self.found.ranks) < cap])


def check_detections(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Found:
    """All the detections as one table, once they are known to fit the split."""
    if len(detections) != len(split):
        raise ResultsError(
            f"There are detections for {len(detections)} images, but the {split.name} split has {len(split)}. "
            "Give one Detections for each image, an empty one where nothing was found."
        )
    parts = [Detections.empty(), *detections]
    images = np.repeat(np.arange(len(split)), [len(part) for part in detections])
    boxes = np.concatenate([part.boxes for part in parts], dtype=np.float64)
    scores = np.concatenate([part.scores for part in parts], dtype=np.float64)
    class_ids = np.concatenate([part.class_ids for part in parts], dtype=np.int64)
    for fault, wrong in {
        "a box that is not finite": np.flatnonzero(~np.isfinite(boxes)) // 4,
        "a score that is not finite": np.flatnonzero(~np.isfinite(scores)),
        "a class that the dataset lacks": np.flatnonzero(
            (class_ids < NOT_SCORED) | (class_ids >= len(dataset.classes))
        ),
    }.items():
        if len(wrong):
            raise ResultsError(f"A detection in {split.paths[images[wrong[0]]]} has {fault}. Check what produced it.")
    id_order = np.argsort(np.argsort(split.image_ids, kind="stable"))
    by_id = np.argsort(id_order[images], kind="stable")
    ranks = np.empty_like(by_id)
    ranks[by_id[np.argsort(-scores[by_id], kind="stable")]] = np.arange(len(by_id))
    return Found(images, boxes, class_ids, scores, ranks)


def pool_split(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Pool:
    """Detections that carry no class, as in UAVDT's files, can only be scored with all classes as one."""
    if not split.labelled:
        raise ResultsError(
            f"The {split.name} split of {dataset.root} has no labels, so it cannot be scored here. "
            "Score another --split, or write files for the benchmark's server with --out."
        )
    found = check_detections(dataset, split, detections)
    in_file_order = any(isinstance(part, SubmittedRows) for part in detections)
    pool = Pool(split, dataset.classes, dataset.occlusion_levels, found, Truths.of(split), in_file_order)
    return pool.as_one_class() if (found.class_ids == ANY_CLASS).any() else pool
