"""The files that a prediction reads, and what its outputs call them."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Self

from ...configs.errors import DatasetError, refuse_closed
from ...pipeline.datasets import Split
from ...pipeline.datasets.assembly import image_ids
from ...pipeline.datasets.drafts import DraftImage
from ...pipeline.datasets.folders import OUTPUT_FOLDER, Folder, is_read_with
from ...pipeline.datasets.images import IMAGE_SUFFIXES
from ...pipeline.datasets.videos import VIDEO_SUFFIXES
from ..output_names import output_names

_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


@dataclass(frozen=True, slots=True)
class Input:
    """An image, a video, or a frame of one."""

    path: Path
    name: Path  # of its outputs, without a suffix
    file_name: str  # below the folder that all inputs share
    image_id: int | str
    has_own_id: bool  # from its dataset's labels
    frame: int | None = None  # from 1

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    def at(self, frame: int) -> Self:
        image_id = f"{self.file_name}/{frame:06}"  # as a dataset of bare videos names it
        return replace(self, name=self.name / f"{frame:06}", image_id=image_id, has_own_id=True, frame=frame)


def find_inputs(source: Split | Sequence[str | os.PathLike[str]]) -> list[Input]:
    """A dataset's split, or the images and videos of files, folders and glob patterns."""
    if isinstance(source, Split):
        paths, ids = list(map(Path, source.paths.tolist())), source.image_ids
    else:
        paths = list(dict.fromkeys(Path(os.path.abspath(path)) for one in source for path in _files(one)))  # noqa: PTH100
        ids = image_ids([DraftImage(str(path)) for path in paths])
    shared = os.path.commonpath([path.parent for path in paths])
    return [
        Input(path, name, path.relative_to(shared).as_posix(), image_id, isinstance(source, Split))
        for path, name, image_id in zip(paths, output_names(paths), ids.tolist(), strict=True)
    ]


def searched_folders(source: Split | Sequence[str | os.PathLike[str]]) -> set[Path]:
    """Those in which a new picture would be among the inputs the next time."""
    if isinstance(source, Split):
        return {Path(path).parent for path in source.paths.tolist()}
    paths = [Path(os.path.expanduser(one)) for one in source]  # noqa: PTH111
    return {path if path.is_dir() else _start_of(path) for path in paths if path.is_dir() or "**" in path.parts}


def _start_of(pattern: Path) -> Path:
    return Path(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))


def _files(source: str | os.PathLike[str]) -> list[Path]:
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [file for folder in Folder(path.resolve()).everything() for file in folder.files(*_SUFFIXES)]
    else:
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
        found = [match for match in matches if match.suffix.lower() in _SUFFIXES]
        if is_read_with(OUTPUT_FOLDER.parent, _start_of(path)):  # it starts above our own drawn pictures
            found = [match for match in found if not is_read_with(match, OUTPUT_FOLDER)]
    if not found:
        refuse_closed(path)
        problem = "holds no image or video" if path.is_dir() else "is no file or folder, and matches no image or video"
        raise DatasetError(f"{source} {problem}. Give an image, a video, a folder or a pattern such as 'cam/*.jpg'.")
    return found
