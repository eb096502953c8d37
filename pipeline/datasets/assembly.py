"""Turning a draft into a Split: flat arrays, with each image's size and orientation read from its header."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...configs.errors import DatasetError, ImageError
from ..boxes import box_areas
from ..progress import track
from .drafts import Draft, DraftImage
from .folders import stem_of
from .images import Header, read_header, upright_boxes
from .limits import MAX_BOXES_PER_IMAGE
from .problems import Problem, Trouble
from .records import Labels, MaskFiles, Split, size_mismatch


def assemble(name: str, draft: Draft, chosen: list[int], masks: bool) -> Split:
    """The split of the draft's `chosen` images. What is wrong with them joins the draft's problems."""
    images: list[DraftImage] = [draft.images[index] for index in chosen]
    position = np.full(len(draft.images), -1)
    position[chosen] = np.arange(len(chosen))
    owners = position[draft.column("image").astype(np.int64)]
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]

    def column(title: str) -> NDArray[np.float64]:
        return draft.column(title)[order]

    owners, boxes = owners[order], np.stack([column(title) for title in ("x1", "y1", "x2", "y2")], axis=1)
    counts = np.bincount(owners, minlength=len(images))
    if counts.max() > MAX_BOXES_PER_IMAGE:
        raise DatasetError(
            f"{images[counts.argmax()].path} has {counts.max():,} boxes, more than the limit of "
            f"{MAX_BOXES_PER_IMAGE:,}; cut it into tiles"
        )
    offsets = np.concatenate([[0], np.cumsum(counts)])
    sizes = np.zeros((len(images), 2), np.int64)
    turned: dict[str, Header] = {}
    for index, image in enumerate(track(images, f"Opening {name}", len(images))):
        sizes[index] = _measure(image, boxes[offsets[index] : offsets[index + 1]], draft.problems, turned)
    _fill_unknown_sizes(sizes, draft, boxes, owners)
    if draft.fractional:
        boxes *= np.tile(sizes[owners], 2)

    outside = (boxes[:, :2] >= sizes[owners]).any(axis=1) | (boxes[:, 2:] <= 0).any(axis=1)
    for source, line in zip(column("source")[outside], column("line")[outside], strict=True):
        draft.problems.append(
            draft.problem_at(int(source), int(line), Trouble.OUTSIDE, "the box lies wholly outside its image")
        )

    mask_files = None
    if masks and draft.read_masks:
        mask_files = MaskFiles(draft.read_masks, [path for path, _ in draft.sources], turned)
    areas = column("area")
    labels = Labels(
        boxes,
        column("class_id").astype(np.int64),
        column("kind").astype(np.uint8),
        np.where(np.isnan(areas), box_areas(boxes), areas),
        column("occlusion").astype(np.int8),
        np.stack([column("source"), column("line")], axis=1).astype(np.int64) if mask_files else None,
    )
    is_video = any(image.sequence is not None for image in images)
    return Split(
        name,
        np.array([image.path for image in images]),
        image_ids(draft.images)[chosen],
        sizes,
        offsets,
        labels,
        draft.labelled,
        np.array([image.sequence or "" for image in images]) if is_video else None,
        np.array([image.frame or 0 for image in images]) if is_video else None,
        mask_files,
    )


def image_problem(path: str, error: ImageError) -> Problem:
    kind = Trouble.MISSING_IMAGE if isinstance(error.__cause__, FileNotFoundError) else Trouble.BROKEN_IMAGE
    return Problem(kind, Path(path), str(error).removeprefix(f"{path}: "))


def _measure(
    image: DraftImage, boxes: NDArray[np.float64], problems: list[Problem], turned: dict[str, Header]
) -> tuple[int, int]:
    """The upright size that the [N, 4] boxes refer to, or zeros. Boxes on the stored pixels are turned in place."""
    try:
        header = read_header(image.path)
    except ImageError as error:
        problems.append(image_problem(image.path, error))
        return image.size or (0, 0)
    if image.size in (None, header.size):
        return header.size
    if header.orientation >= 5 and image.size == header.size[::-1]:
        boxes[:], turned[image.path] = upright_boxes(boxes, header), header
        message = "was labelled without its EXIF rotation, so its boxes were turned upright with it"
        problems.append(Problem(Trouble.NOTE, Path(image.path), message))
        return header.size
    problems.append(Problem(Trouble.WRONG_SIZE, Path(image.path), size_mismatch(header.size, image.size)))
    return image.size


def _fill_unknown_sizes(
    sizes: NDArray[np.int64], draft: Draft, boxes: NDArray[np.float64], owners: NDArray[np.int64]
) -> None:
    """Gives each unreadable image a likely size, so that its objects stay in the split and count as missed."""
    unknown = sizes[:, 0] == 0
    if not unknown.any():
        return
    known = Counter(map(tuple, sizes[~unknown].tolist()))
    sizes[unknown] = draft.usual_size or (known.most_common(1)[0][0] if known else (640, 640))
    if not draft.fractional and not draft.usual_size:
        rows = unknown[owners]
        np.maximum.at(sizes, owners[rows], np.ceil(boxes[rows, 2:]).astype(np.int64))


def image_ids(images: list[DraftImage]) -> NDArray[np.int64] | NDArray[np.str_]:
    """Ids for all of a draft's images, so that they do not depend on which of them are chosen."""
    if images[0].image_id is not None:
        return np.array([image.image_id for image in images])
    stems = [stem_of(image.path.rpartition(os.sep)[2]) for image in images]
    if all(stem.isdecimal() and len(stem) < 16 for stem in stems) and len(set(map(int, stems))) == len(stems):
        return np.array([int(stem) for stem in stems])
    if len(set(stems)) == len(stems):
        return np.array(stems)
    shared = len(os.path.commonpath([image.path for image in images]).rstrip(os.sep)) + 1
    return np.array([image.path[shared:].replace(os.sep, "/") for image in images])
