"""A dataset's own masks, read image by image when they are asked for."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from .images import upright_boxes
from .limits import MAX_COORDINATE, MAX_MASK_PIECES
from .records import Rings, Split


def read_masks(split: Split, index: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
    """[N] a shapely shape in upright pixels for each of an image's labels, or of its `rows` of them.

    A label without a usable mask has None. The dataset must have been opened with `masks=True`.
    Raises DatasetError if a label file can no longer be read.
    """
    sample, files = split[index], split.mask_files
    labels = sample.labels if rows is None else sample.labels[rows]
    shapes = np.full(len(labels), None, dtype=object)
    if files is None or labels.origins is None or not len(labels):
        return shapes
    turned = files.turned.get(str(split.paths[index]))
    size = (sample.height, sample.width) if turned else (sample.width, sample.height)
    path, lines = files.paths[labels.origins[0, 0]], labels.origins[:, 1].tolist()
    shapes[:] = [_shape(rings) for rings in files.read(path, lines, size)]
    if turned:
        return shapely.transform(shapes, lambda points: upright_boxes(np.tile(points, 2), turned)[:, :2])
    return shapes


def filled(rings: Rings) -> shapely.Geometry:
    """All that lies inside any of the rings, which may cross themselves and each other."""
    parts = shapely.polygons(rings) if isinstance(rings, np.ndarray) else [shapely.polygons(ring) for ring in rings]
    parts = np.asarray(parts)
    tangled = ~shapely.is_valid(parts)
    parts[tangled] = shapely.make_valid(parts[tangled], method="structure", keep_collapsed=False)
    return parts[0] if len(parts) == 1 else shapely.union_all(parts)


def _shape(rings: Rings) -> shapely.Geometry | None:
    if not 0 < len(rings) <= MAX_MASK_PIECES or not (np.abs(np.concatenate(rings)) <= MAX_COORDINATE).all():
        return None
    shape = filled(rings)
    return shape if shapely.area(shape) else None
