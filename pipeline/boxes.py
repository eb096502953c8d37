"""Areas and overlaps of xyxy boxes. Two arrays of boxes broadcast against each other. Needs no torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def box_areas(boxes: NDArray[Any]) -> NDArray[Any]:
    """[..., 4] -> [...]"""
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def shared_areas(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """[..., 4] and [..., 4] -> [...]"""
    widths = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    heights = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(widths, 0) * np.maximum(heights, 0)


def box_ious(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """[..., 4] and [..., 4] -> [...], which is 0 for boxes without area."""
    shared = shared_areas(first, second)
    return shared / np.maximum(box_areas(first) + box_areas(second) - shared, 1e-9)
