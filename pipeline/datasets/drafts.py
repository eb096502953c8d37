"""A split as a reader collects it, before any image is opened."""

import math
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .files import FileError
from .limits import MAX_COORDINATE
from .problems import Problem, Trouble
from .records import ANY_CLASS, Kind, MaskReader
from .rows import RowError

NO_IMAGE = -1
COLUMNS = ("x1", "y1", "x2", "y2", "area", "image", "class_id", "kind", "occlusion", "source", "line")

_pack_row = struct.Struct(f"{len(COLUMNS)}d").pack  # several times faster than array.extend


@dataclass(slots=True)
class DraftImage:
    path: str
    image_id: int | str | None = None  # by default the file's stem
    size: tuple[int, int] | None = None  # as the labels declare it
    sequence: str | None = None
    frame: int | None = None
    group: str | None = None  # images that a made-up validation split must not part; by default the sequence
    usable: bool = True


@dataclass(slots=True)
class Dropped:
    """Label rows that cannot be used. They are reported only if their image and class are among those chosen."""

    problem: Problem
    image: int = NO_IMAGE
    class_id: int = ANY_CLASS
    rows: int = 1


class Draft:
    """`fractional` boxes are fractions of the image's sides. `usual_size` stands in for a missing image's."""

    def __init__(self, *, fractional: bool = False, usual_size: tuple[int, int] | None = None) -> None:
        self.fractional, self.usual_size = fractional, usual_size
        self.labelled = True
        self.images: list[DraftImage] = []
        self.rows = array("d")  # [N, COLUMNS], flat
        self.sources: list[tuple[Path, str | None]] = []
        self.dropped: list[Dropped] = []
        self.problems: list[Problem] = []
        # For labels that are slow to read: called with just the images that were chosen.
        self.read_late: Callable[[list[int]], None] | None = None
        self.read_masks: MaskReader | None = None  # for formats that can hold masks

    def column(self, title: str) -> NDArray[np.float64]:
        """[N], a view of the rows. No box can be added while it is held."""
        return np.frombuffer(self.rows)[COLUMNS.index(title) :: len(COLUMNS)]

    def usable(self, images: Sequence[int]) -> list[int]:
        return [index for index in images if self.images[index].usable]

    def add_image(self, image: DraftImage) -> int:
        self.images.append(image)
        return len(self.images) - 1

    def start_file(self, path: Path, list_name: str | None = None) -> None:
        """Rows come from this file until the next call. With `list_name`, a row's line is its index in that list."""
        self.sources.append((path, list_name))

    @contextmanager
    def labels_of(self, image: int, path: Path) -> Iterator[None]:
        """Reads one image's label file. If that fails the image is left out, as it would pass for background."""
        self.start_file(path)
        try:
            yield
        except FileError as error:
            self.leave_out(image, error)

    def leave_out(self, image: int, error: FileError) -> None:
        self.images[image].usable = False
        message = f"{error.cause} (the image is left out)"
        self.problems.append(Problem(Trouble.BAD_LABEL_FILE, error.path, message, error.line))

    def add_box(
        self,
        image: int,
        line: int,
        xyxy: Sequence[float],
        class_id: int,
        kind: Kind = Kind.OBJECT,
        occlusion: int = -1,
        area: float = math.nan,
    ) -> None:
        x1, y1, x2, y2 = xyxy
        most = MAX_COORDINATE
        if not (-most <= x1 <= most and -most <= y1 <= most and -most <= x2 <= most and -most <= y2 <= most):
            fault = f"a coordinate beyond {most:,.0f} pixels"
        elif x2 < x1 or y2 < y1:
            fault = "a negative width or height"
        elif (x2 == x1 or y2 == y1) and kind != Kind.REGION:  # VisDrone's scorer widens an empty region to a pixel
            fault = "no width or no height"
        else:
            source = len(self.sources) - 1
            self.rows.frombytes(_pack_row(x1, y1, x2, y2, area, image, class_id, kind, occlusion, source, line))
            return
        self.drop(image, line, f"the box has {fault}", Trouble.DROPPED_BOX, class_id)

    def drop(
        self, image: int, line: int, cause: str | RowError, kind: Trouble = Trouble.BAD_ROW, class_id: int = ANY_CLASS
    ) -> None:
        self.dropped.append(Dropped(self.problem_at(-1, line, kind, str(cause)), image, class_id))

    def problem_at(self, source: int, line: int, kind: Trouble, message: str) -> Problem:
        path, list_name = self.sources[source]
        return (
            Problem(kind, path, f"{list_name}[{line}]: {message}") if list_name else Problem(kind, path, message, line)
        )

    def faults(self) -> list[Problem]:
        """What could not be parsed."""
        problems = (*self.problems, *(dropped.problem for dropped in self.dropped))
        return [problem for problem in problems if problem.kind in (Trouble.BAD_ROW, Trouble.BAD_LABEL_FILE)]


def declared_size(width: float | None, height: float | None) -> tuple[int, int] | None:
    """None for the zeros and blanks that tools write when they do not know the size."""
    if width and height and 1 <= width <= MAX_COORDINATE and 1 <= height <= MAX_COORDINATE:
        return round(width), round(height)
    return None


def xyxy_of(xywh: Sequence[float]) -> tuple[float, float, float, float]:
    if len(xywh) != 4:
        raise RowError(f"the box has {len(xywh)} numbers instead of left, top, width and height")
    x, y, width, height = xywh
    return x, y, x + width, y + height
