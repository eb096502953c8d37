"""Finds the detections and labels that overlap enough to match, without comparing all with all."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ...pipeline.boxes import box_areas, shared_areas
from .pooled import Columns, Found, Truths, run_starts

LOWEST_THRESHOLD = 0.5
_PAIRS_AT_ONCE = 1 << 17
_COLUMNS = 1 << 16  # pixels further out share the last column, which costs time and changes no result
_ROUNDING_SLACK = 1e-6


@dataclass(frozen=True)
class Pairs(Columns):
    found: NDArray[np.int64]  # [P] row of the detection
    truths: NDArray[np.int64]  # [P] row of the label
    overlaps: NDArray[np.float64]  # [P]


def group_keys(rows: Found | Truths, class_count: int) -> NDArray[np.int64]:
    """[N] one number for each image and class."""
    return rows.images * class_count + rows.class_ids


def centred_pairs(
    boxes: NDArray[np.float64],
    groups: NDArray[np.int64],
    outer_boxes: NDArray[np.float64],
    outer_groups: NDArray[np.int64],
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Rows (box, outer box) of one group where the box's centre lies in the outer box, in pieces of bounded size."""

    def keys(groups: NDArray[np.int64], x: NDArray[np.float64]) -> NDArray[np.int64]:
        return groups * _COLUMNS + np.clip(x, 0, _COLUMNS - 1).astype(np.int64)

    left, top = outer_boxes[:, :2].T - _ROUNDING_SLACK
    right, bottom = outer_boxes[:, 2:].T + _ROUNDING_SLACK
    centre_keys = keys(groups, (boxes[:, 0] + boxes[:, 2]) / 2)
    order = np.argsort(centre_keys)
    centre_keys, centre_y = centre_keys[order], ((boxes[:, 1] + boxes[:, 3]) / 2)[order]
    firsts = np.searchsorted(centre_keys, keys(outer_groups, left), side="left")
    counts = np.maximum(np.searchsorted(centre_keys, keys(outer_groups, right), side="right") - firsts, 0)
    offsets = np.cumsum(counts) - counts
    for start, stop in pairwise([*run_starts(offsets // _PAIRS_AT_ONCE), len(counts)]):
        outer = np.repeat(np.arange(start, stop), counts[start:stop])
        inner = (firsts[start:stop] - offsets[start:stop])[outer - start] + offsets[start] + np.arange(len(outer))
        y = centre_y[inner]
        inside = np.flatnonzero((y >= top[outer]) & (y <= bottom[outer]))
        yield order[inner[inside]], outer[inside]


def overlapping_pairs(
    found: Found, truths: Truths, class_count: int, absorbing: NDArray[np.bool_], padding: float = 0
) -> Pairs:
    """The pairs of one image and class that overlap by at least a half.

    Overlap is IoU or, for the `absorbing` [G] labels, the share of the detection that lies inside. `padding` is added
    to the denominator. Either overlap can reach a half only if the label holds the detection's centre.
    """
    pieces = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    groups, label_groups = group_keys(found, class_count), group_keys(truths, class_count)
    for rows, label_rows in centred_pairs(found.boxes, groups, truths.boxes, label_groups):
        boxes, labels = found.boxes.take(rows, axis=0), truths.boxes.take(label_rows, axis=0)
        shared, own = shared_areas(boxes, labels), box_areas(boxes)
        whole = np.where(absorbing[label_rows], own, own + box_areas(labels) - shared) + padding
        overlaps = np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)
        close = np.flatnonzero(overlaps >= LOWEST_THRESHOLD)
        pieces.append((rows[close], label_rows[close], overlaps[close]))
    return Pairs(*map(np.concatenate, zip(*pieces, strict=True)))
