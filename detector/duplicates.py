"""One box for each object."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..pipeline.boxes import box_ious

_SAME_BOX_IOU = 0.85  # a pickup as car and as truck reaches this; a rider and a bicycle do not


def overlaps(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    """[N, M] the IoU of [N, 4] and [M, 4] xyxy boxes."""
    return box_ious(first[:, None], second)


def distinct(boxes: NDArray[Any], class_ids: NDArray[Any], same_class_iou: float = _SAME_BOX_IOU) -> NDArray[np.bool_]:
    """[N] which of the [N, 4] xyxy boxes, given best first, repeat no better one."""
    limits = np.where(class_ids[:, None] == class_ids, same_class_iou, _SAME_BOX_IOU)
    repeats, kept = np.triu(overlaps(boxes, boxes) > limits, 1), np.ones(len(boxes), dtype=bool)
    for row in np.flatnonzero(repeats.any(1)):
        if kept[row]:
            kept &= ~repeats[row]
    return kept
