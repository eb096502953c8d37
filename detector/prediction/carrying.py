"""Priors for the frames between two refreshes: each goes on from the box that the detector refined it to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

from ...cache import Polygons, Priors
from .detector import Detector
from .results import Found

_THUMBNAIL_SIDE = 12
_MARGIN = 0.15  # of a box, so that its thumbnail shows the object's edge
_NOISE = 25  # variance, in grey levels
_LEAST_LIKENESS = 0.3
_FLOW_GRID = (np.indices((5, 5)).reshape(2, -1).T + 1) / 6  # [25, 2] fractions of a box
_FLOW_ERROR = 2  # pixels
_LEAST_SIDE = 1  # pixels


def follow(detector: Detector, frames: Iterable[Image], refresh: int) -> Iterator[tuple[Image, Found]]:
    """Each frame with what was found in it, from live priors on every `refresh`th."""
    refresh = 1 if detector.priors.mode == "none" else refresh
    last: tuple[Image, Found, NDArray[np.float32]] | None = None  # a frame, the queries that go on, their first looks
    for index, frame in enumerate(frames):
        if last is None or index % refresh == 0:
            (found,), first_looks = detector.find([frame], detector.priors([frame], [None])), None
        else:
            detector.costs.priors["carried"] += 1
            earlier, queries, first_looks = last
            with detector.costs.timing("carrying"):
                carried = _moved(replace(queries, boxes=_flowed(earlier, frame, queries.boxes)))
            (found,) = detector.find([frame], [carried], roughly=True)  # these are not the evaluated frames anyway
        if refresh > 1:
            with detector.costs.timing("carrying"):
                found, queries, first_looks = _still_there(frame, found, first_looks)
            last = frame, queries, first_looks
        yield frame, found


def _flowed(earlier: Image, later: Image, boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """[N, 4] boxes, each shifted by the median optical flow inside it. The detector only makes small corrections."""
    if not len(boxes):
        return boxes
    grids = boxes[:, None, :2] + _FLOW_GRID * (boxes[:, None, 2:] - boxes[:, None, :2])
    points = grids.reshape(-1, 2).astype(np.float32)
    before, after = (np.asarray(one.convert("L")) for one in (earlier, later))
    there, is_found, _ = cv2.calcOpticalFlowPyrLK(before, after, points, points.copy())
    back, is_back, _ = cv2.calcOpticalFlowPyrLK(after, before, there, there.copy())
    # The points of an object that has vanished go anywhere, and do not lead back.
    is_lost = (is_found == 0) | (is_back == 0) | (np.linalg.norm(back - points, axis=1, keepdims=True) > _FLOW_ERROR)
    flows = np.ma.masked_array(there - points, np.repeat(is_lost, 2, 1)).reshape(grids.shape)
    shifts = np.ma.filled(np.ma.median(flows, 1), 0)
    # At least a sliver stays in the frame, for the next step to judge.
    shifts = shifts.clip(_LEAST_SIDE - boxes[:, 2:], np.subtract(later.size, _LEAST_SIDE) - boxes[:, :2])
    return boxes + np.tile(shifts, 2)


def _still_there(
    frame: Image, found: Found, first_looks: NDArray[np.float32] | None
) -> tuple[Found, Found, NDArray[np.float32]]:
    """What was found without its ghosts, the best query of each prior that goes on, and how these first looked.

    The detector believes a confident prior, so the pixels must say whether its object has left.
    """
    queries = found[(found.prior_rows >= 0) & ((found.boxes[:, 2:] - found.boxes[:, :2]).min(1) >= _LEAST_SIDE)]
    queries = queries[np.argsort(-queries.scores.max(1), kind="stable")]
    queries = queries[np.unique(queries.prior_rows, return_index=True)[1]]  # tiles may see one prior twice
    looks = _thumbnails(frame, queries.boxes)
    if first_looks is None:
        return found, queries, looks
    queries = queries[_likeness(first_looks[queries.prior_rows], looks) >= _LEAST_LIKENESS]
    return found[np.isin(found.prior_rows, [-1, *queries.prior_rows])], queries, first_looks[queries.prior_rows]


def _moved(found: Found) -> Priors:
    """The queries' priors, with the same embeddings and scores, and their polygons fitted to the new boxes."""
    proposals, polygons, rows = found.priors.proposals[found.prior_rows], found.priors.polygons, found.prior_rows
    old, new = proposals.boxes.reshape(-1, 2, 2), found.boxes.reshape(-1, 2, 2).astype(np.float32)
    scales, outlines = (new[:, 1] - new[:, 0]) / (old[:, 1] - old[:, 0]), polygons.outlines()
    rings = [
        [((ring - before) * scale + after).clip(0, found.size) for ring in outlines[row]]
        for row, before, after, scale in zip(rows, old[:, 0], new[:, 0], scales, strict=True)
    ]
    boxes = new.reshape(-1, 4)
    return Priors(replace(proposals, boxes=boxes), Polygons.from_rings(rings, polygons.qualities[rows].tolist(), boxes))


def _thumbnails(frame: Image, boxes: NDArray[np.float64]) -> NDArray[np.float32]:
    """[N, 3 * side * side], each less its own mean, which a change of exposure would shift."""
    margins = _MARGIN * (boxes[:, 2:] - boxes[:, :2])
    areas = np.hstack([boxes[:, :2] - margins, boxes[:, 2:] + margins]).clip(0, frame.size * 2)
    small = [np.asarray(frame.resize([_THUMBNAIL_SIDE] * 2, Resampling.BOX, tuple(area))) for area in areas.tolist()]
    pixels = np.array(small, dtype=np.float32).reshape(len(boxes), 3 * _THUMBNAIL_SIDE**2)
    return pixels - pixels.mean(1, keepdims=True)


def _likeness(first: NDArray[np.floating], second: NDArray[np.floating]) -> NDArray[np.floating]:
    """[N] 1 for equal thumbnails, and about 0 for unrelated ones."""
    return 1 - (first - second).var(1) / (first.var(1) + second.var(1) + _NOISE)
