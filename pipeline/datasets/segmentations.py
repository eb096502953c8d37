"""COCO's `segmentation` field: polygons, or run lengths as a list or as a string."""

from functools import cache
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from .files import read_json
from .limits import MAX_MASK_PIECES
from .records import MaskReader, Rings

_MOST_DIGITS = 7  # of five bits, in one run length


class _Annotation(msgspec.Struct, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # left unparsed until its image is asked for


class _File(msgspec.Struct):
    annotations: list[_Annotation]


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]  # height, width
    counts: list[int] | str


_SEGMENTATION = msgspec.json.Decoder(list[list[float] | float] | _RunLengths, strict=False)


def segmentation_reader() -> MaskReader:
    """Reads a file for the second time when its first mask is wanted, and then keeps it."""
    annotations_of = cache(lambda path: read_json(path, _File).annotations)

    def read(path: Path, places: list[int], size: tuple[int, int]) -> list[Rings]:
        annotations = annotations_of(path)
        return [_rings(annotations[place].segmentation, size) if place < len(annotations) else [] for place in places]

    return read


def rectangles(left: NDArray, top: NDArray, right: NDArray, bottom: NDArray) -> NDArray[np.float64]:
    """[R, 4, 2] the rings of [R] rectangles."""
    return np.stack([left, top, right, top, right, bottom, left, bottom], axis=1).reshape(-1, 4, 2).astype(np.float64)


def _rings(text: msgspec.Raw, size: tuple[int, int]) -> Rings:
    try:
        value = _SEGMENTATION.decode(text)
        if isinstance(value, _RunLengths):
            return _runs(value) if value.size[::-1] == size else []
        polygons = value if value and isinstance(value[0], list) else [value]  # some tools write a lone polygon bare
        return [np.reshape(polygon, (-1, 2)).astype(np.float64) for polygon in polygons if np.size(polygon) >= 6]
    except ValueError, OverflowError:
        return []


def _runs(mask: _RunLengths) -> Rings:
    """Runs go down the columns, and background and mask take turns."""
    height, width = mask.size
    lengths = np.array(_decompress(mask.counts) if isinstance(mask.counts, str) else mask.counts, dtype=np.int64)
    if (lengths < 0).any() or (lengths > height * width).any() or lengths.sum() > height * width:
        return []
    edges = lengths.cumsum()[: len(lengths) // 2 * 2]
    if len(edges) > 2 * MAX_MASK_PIECES:
        return []
    # Cut the runs where a column ends.
    cuts = np.union1d(edges, np.arange(width + 1) * height)
    inside = np.searchsorted(edges, cuts[:-1], side="right") % 2 == 1
    x, y = np.divmod(cuts[:-1][inside], height)
    return rectangles(x, y, x + 1, y + np.diff(cuts)[inside])


def _decompress(text: str) -> list[int]:
    """Each letter holds five bits of a signed number and a flag for more. From the fourth on, numbers are changes."""
    lengths: list[int] = []
    value = digits = 0
    for letter in text.encode():
        code = letter - 48
        value, digits = value | (code & 31) << 5 * digits, digits + 1
        if digits > _MOST_DIGITS:
            raise ValueError("a run is too long")
        if not code & 32:
            value -= (1 << 5 * digits) if code & 16 else 0
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = digits = 0
    return lengths
