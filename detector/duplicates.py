"""One box for each object."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAME_BOX_IOU = 0.85  # a pickup as car and as truck reaches this; a rider and a bicycle do not


def overlaps(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    """[N, M] the IoU of [N, 4] and [M, 4] xyxy boxes."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared, areas = sides.clip(0).prod(2), [(one[:, 2:] - one[:, :2]).prod(1) for one in (first, second)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-12)


def distinct(boxes: NDArray[Any], class_ids: NDArray[Any], same_class_iou: float = _SAME_BOX_IOU) -> NDArray[np.bool_]:
    """[N] which of the [N, 4] xyxy boxes, given best first, repeat no better one."""
    limits = np.where(class_ids[:, None] == class_ids, same_class_iou, _SAME_BOX_IOU)
    repeats, kept = np.triu(overlaps(boxes, boxes) > limits, 1), np.ones(len(boxes), dtype=bool)
    for row in np.flatnonzero(repeats.any(1)):
        if kept[row]:
            kept &= ~repeats[row]
    return kept
