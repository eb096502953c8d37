"""Which images the gallery shows, and in what order."""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ..detector.metrics.matching import FALSE
from ..pipeline.datasets import Kind
from .inspection import Inspection
from .tally import level_of


class Query(Struct):
    subject: str
    threshold: Annotated[float, Meta(ge=0, le=1)]
    split: str | None = None
    class_id: int | None = None  # images with such a label or detection; only that class is counted
    name: str = ""  # a part of the file's path, in any letter case
    sort: Literal["name", "missed", "false", "mistakes", "masks"] = "name"


def order(inspection: Inspection, query: Query) -> NDArray[np.int64]:
    """The numbers of the images that fit, worst first. Those that the subject has nothing for come last."""
    numbers, badness = inspection.numbers(query.split), np.zeros(inspection.size)
    if query.name:
        text, names = query.name.casefold(), inspection.folded_names
        numbers = numbers[[text in names[number] for number in numbers.tolist()]]
    covered = inspection.covered[query.subject]
    if query.class_id is not None or query.sort != "name":
        tally, level = inspection.tally(query.subject, query.split), level_of(query.threshold)
        objects, kept = tally.objects(), tally.detections()
        kept = kept[kept["level"] >= level]
        if query.class_id is not None:
            objects, kept = (rows[rows["class"] == query.class_id] for rows in (objects, kept))
            has_class = _labelled_with(inspection, query.class_id)
            has_class[kept["image"]] = True
            numbers = numbers[has_class[numbers]]
        if query.sort in ("missed", "mistakes"):
            badness += np.bincount(objects["image"][objects["level"] < level], minlength=len(badness))
        if query.sort in ("false", "mistakes"):
            badness += np.bincount(kept["image"][kept["outcome"] == FALSE], minlength=len(badness))
        if query.sort == "masks":
            badness = _mask_badness(objects[objects["level"] >= level], kept, len(badness))
        if query.sort != "name":
            badness[~covered] = -1
    is_lacking = inspection.is_read & ~covered
    return numbers[np.lexsort((-badness[numbers], is_lacking[numbers]))]


def _labelled_with(inspection: Inspection, class_id: int) -> NDArray[np.bool_]:
    flags = np.zeros(inspection.size, bool)
    for name, split in inspection.splits.items():
        owners = np.repeat(inspection.numbers(name), np.diff(split.offsets))
        flags[owners[(split.labels.class_ids == class_id) & (split.labels.kinds == Kind.OBJECT)]] = True
    return flags


def _mask_badness(found: NDArray[Any], kept: NDArray[Any], count: int) -> NDArray[np.float64]:
    """[I] by each image's mean polygon IoU. Images without one follow, by their mean mask quality."""
    found, badness = found[~np.isnan(found["iou"])], np.zeros(count)
    for worst, images, values in ((2, kept["image"], kept["quality"]), (4, found["image"], found["iou"])):
        sums, counts = np.bincount(images, values, count), np.bincount(images, minlength=count)
        badness = np.where(counts > 0, worst - sums / np.maximum(counts, 1), badness)
    return badness
