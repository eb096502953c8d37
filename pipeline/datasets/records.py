"""The one record that every reader yields.

Coordinates are pixels of the upright image. A split is a few flat arrays rather than an object per box,
so that forked loader workers share it instead of copying it page by page.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...configs.errors import DatasetError, ImageError
from ..boxes import box_areas
from .folders import require_outside
from .images import Header, load_image
from .problems import Problem

ANY_CLASS = -1

Rings = list[NDArray[Any]] | NDArray[Any]  # [V, 2] each; a mask is all that lies inside any of them
# A label file, some of its lines, and the width and height that they refer to -> each line's mask.
MaskReader = Callable[[Path, list[int], tuple[int, int]], list[Rings]]


class Kind(IntEnum):
    """What a box is. Only an OBJECT is a training target; the others are neither target nor background."""

    OBJECT = 0
    CROWD = 1  # many objects of one class in one box
    DIFFICULT = 2  # one object that need not be found
    REGION = 3  # an area that nobody labelled


@dataclass(frozen=True)
class Labels:
    boxes: NDArray[np.float64]  # [N, 4] xyxy
    class_ids: NDArray[np.int64]  # [N] index into Dataset.classes, or ANY_CLASS (never for an OBJECT)
    kinds: NDArray[np.uint8]  # [N] Kind
    areas: NDArray[np.float64]  # [N] the mask's area where the file states it, otherwise the box's
    occlusions: NDArray[np.int8]  # [N] index into Dataset.occlusion_levels, or -1
    origins: NDArray[np.int64] | None = None  # [N, 2] index into MaskFiles.paths, and line; only for masks

    @classmethod
    def of(cls, boxes: NDArray[Any], class_ids: Sequence[int] | NDArray[Any], kinds: Sequence[int]) -> Self:
        """From [N, 4] xyxy boxes, of which nothing more is known."""
        xyxy = np.array(boxes, np.float64).reshape(-1, 4)
        areas, occlusions = box_areas(xyxy), np.full(len(xyxy), -1, np.int8)
        return cls(xyxy, np.array(class_ids, np.int64), np.array(kinds, np.uint8), areas, occlusions)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items() if column is not None})


@dataclass(frozen=True)
class MaskFiles:
    """Where `masks.read_masks` finds a split's masks."""

    read: MaskReader
    paths: list[Path]
    turned: Mapping[str, Header]  # the images that were labelled without their EXIF rotation


@dataclass(frozen=True)
class Sample:
    path: Path
    width: int
    height: int
    labels: Labels

    def load(self) -> Image.Image:
        """The upright RGB pixels. Raises ImageError unless they have the size that the labels refer to."""
        return load_sized(self.path, (self.width, self.height))


def load_sized(path: Path, size: tuple[int, int]) -> Image.Image:
    image = load_image(path)
    if image.size != size:
        raise ImageError(f"{path}: {size_mismatch(image.size, size)}")
    return image


def size_mismatch(actual: tuple[int, int], labelled: tuple[int, int]) -> str:
    return (
        f"is {actual[0]}x{actual[1]} pixels, but was labelled at {labelled[0]}x{labelled[1]}; "
        "restore the original image, or correct its size and boxes in the labels"
    )


@dataclass(frozen=True)
class Split:
    name: str  # train, val or test
    paths: NDArray[Any]  # [I] absolute, as a NumPy string array
    image_ids: NDArray[Any]  # [I] what a COCO results file calls each image: integers or NumPy strings
    sizes: NDArray[np.int64]  # [I, 2] width, height
    offsets: NDArray[np.int64]  # [I + 1] image i owns labels[offsets[i] : offsets[i + 1]]
    labels: Labels
    labelled: bool = True
    sequences: NDArray[Any] | None = None  # [I] NumPy strings, in video sets
    frames: NDArray[np.int64] | None = None  # [I] the benchmark's frame numbers, in video sets
    mask_files: MaskFiles | None = None  # if masks were asked for, and the format can hold them
    model_labelled: bool = False  # so a score against it is agreement, not accuracy

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample:
        width, height = self.sizes[index].tolist()
        rows = slice(self.offsets[index], self.offsets[index + 1])
        return Sample(Path(str(self.paths[index])), width, height, self.labels[rows])

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def take(self, images: NDArray[np.int64]) -> Self:
        """The split cut down to the given image indices, in that order."""
        counts = np.diff(self.offsets)[images]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.repeat(self.offsets[images] - offsets[:-1], counts) + np.arange(offsets[-1])
        return replace(
            self,
            paths=self.paths[images],
            image_ids=self.image_ids[images],
            sizes=self.sizes[images],
            offsets=offsets,
            labels=self.labels[rows],
            sequences=None if self.sequences is None else self.sequences[images],
            frames=None if self.frames is None else self.frames[images],
        )


@dataclass(frozen=True)
class Dataset:
    root: Path
    format: str
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # the dataset's own id of each class, which results files carry
    splits: Mapping[str, Split]
    protocol: str = "coco"  # the benchmark's own metric
    prompts: Mapping[str, str] = field(default_factory=dict)  # class -> a better phrase than its name
    occlusion_levels: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()  # what reading it turned up; `check_dataset` looks further
    dropped: Mapping[str, int] = field(default_factory=dict)  # split -> label rows that could not be used
    is_one_file: bool = False  # an image or a video; nothing else in `root` is read

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise DatasetError(f"{self.root} has no {name!r} split; it has {', '.join(self.splits)}")
        return self.splits[name]

    def require_outside(self, out: Path) -> None:
        """Images or labels that were written where the readers look would be trained on, and scored, the next time."""
        paths = (path for split in self.splits.values() for path in split.paths.tolist())
        folders = () if self.is_one_file else (self.root, *{path.rpartition(os.sep)[0] for path in paths})
        require_outside(out, map(Path, folders))
