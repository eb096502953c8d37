"""From a window of mask logits to a few simplified rings in image pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from ..cache.priors import Ring
from ..configs.settings import PolygonSettings

REVISION = 1  # raise it when a change here or in the segmenter alters the polygons

_TRACED_SIDE = 256  # logits are interpolated to about this many points across the object
_MAX_UPSAMPLING = 8
_MIN_THICKNESS = 1.05  # image pixels; a dot or a hairline says less than its box


@dataclass(frozen=True)
class MaskWindow:
    logits: NDArray[np.float32]  # [H, W] positive inside the object
    origin: NDArray[np.float64]  # [2] the window's top left corner, in image pixels
    cell: NDArray[np.float64]  # [2] image pixels per logit, in x and y
    image_size: tuple[int, int]  # width, height
    quality: float


def trace(masks: Sequence[MaskWindow], settings: PolygonSettings) -> list[list[Ring]]:
    """Each mask's rings: one per part, largest first, with holes filled and specks dropped. An empty mask has none.

    Shapely gets all the parts in each call, and works on them without the interpreter's lock.
    """
    contours = [(owner, *contour) for owner, mask in enumerate(masks) for contour in _contours(mask, settings)]
    rings: list[list[Ring]] = [[] for _ in masks]
    if not contours:
        return rings
    owners, points, origins, steps = zip(*contours, strict=True)
    owners, limits = np.array(owners), np.array([mask.image_size for mask in masks])

    # Contours join pixel centres, so the true edge lies half a pixel further out.
    indices = np.repeat(np.arange(len(points)), [len(one) for one in points])
    centres = shapely.simplify(shapely.linearrings(np.concatenate(points) + 0.5, indices=indices), 0.6)
    bands = shapely.buffer(centres, 0.5, join_style="mitre", mitre_limit=1.5)
    pieces, sources = shapely.get_parts(bands, return_index=True)
    longest = np.lexsort((-shapely.length(pieces), sources))[np.unique(sources, return_index=True)[1]]
    edges, indices = shapely.get_coordinates(shapely.get_exterior_ring(pieces[longest]), return_index=True)
    edges = (edges * np.array(steps)[indices] + np.array(origins)[indices]).clip(0, limits[owners[indices]])
    parts = np.asarray(shapely.polygons(shapely.linearrings(edges, indices=indices)))

    areas, largest = shapely.area(parts), np.zeros(len(masks))
    areas[2 * areas < _MIN_THICKNESS * shapely.length(parts)] = 0
    np.maximum.at(largest, owners, areas)
    order = np.lexsort((-areas, owners))
    order = order[((areas > 0) & (areas >= settings.min_part * largest[owners]))[order]]
    vertices, indices = shapely.get_coordinates(_simplify(parts[order], owners[order], settings), return_index=True)
    closed = np.split(vertices.astype(np.float32), np.flatnonzero(np.diff(indices)) + 1)
    for owner, ring in zip(owners[order], closed, strict=False):  # np.split makes one piece of nothing
        rings[owner].append(ring[:-1])
    return rings


def _contours(mask: MaskWindow, settings: PolygonSettings) -> Iterator[tuple[NDArray[Any], ...]]:
    """The largest parts' [V, 2] contours on a finer grid, each with that grid's origin and step in image pixels."""
    columns, rows = np.ceil((mask.image_size - mask.origin) / mask.cell - 1e-6).astype(int).clip(0)
    logits = mask.logits[:rows, :columns]  # the rest is the segmenter's padding
    x, y, width, height = cv2.boundingRect((logits > 0).view(np.uint8)) if logits.size else (0, 0, 0, 0)
    if not width:
        return
    left, top = max(x - 1, 0), max(y - 1, 0)
    # Interpolating the logits, rather than the cut mask, puts the edge between cells where the model meant it.
    factor = min(max(_TRACED_SIDE // max(width, height), 2), _MAX_UPSAMPLING)
    fine = cv2.resize(logits[top : y + height + 1, left : x + width + 1], None, fx=factor, fy=factor)
    contours, _ = cv2.findContours((fine > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in sorted(contours, key=cv2.contourArea, reverse=True)[: settings.max_parts]:
        if cv2.contourArea(contour) > 0:
            yield contour[:, 0], mask.origin + mask.cell * (left, top), mask.cell / factor


def _simplify(parts: NDArray[Any], owners: NDArray[np.int64], settings: PolygonSettings) -> NDArray[Any]:
    """Coarsens each object's parts until they have few enough vertices together. `owners` [P] are sorted."""
    if not len(parts):
        return parts
    _, starts, objects = np.unique(owners, return_index=True, return_inverse=True)
    bounds = shapely.bounds(parts)
    extents = np.maximum.reduceat(bounds[:, 2:], starts) - np.minimum.reduceat(bounds[:, :2], starts)
    diagonals = np.hypot(*extents.T)[objects]
    simple, share, too_fine = parts.copy(), settings.tolerance, np.ones(len(parts), dtype=bool)
    while too_fine.any():
        # Keeping the topology can pin the vertices of a tangled outline; its bounds have no such limit.
        shapes = parts[too_fine] if share < 1 else shapely.envelope(parts[too_fine])
        simple[too_fine] = shapely.simplify(shapes, share * diagonals[too_fine])
        too_fine = np.add.reduceat(shapely.get_num_coordinates(simple) - 1, starts)[objects] > settings.max_vertices
        share *= 1.4
    return simple
