"""What a model did on each image, query by query and layer by layer, as evaluation stores it. Needs no torch.

Each evaluation writes a file that is named after its images, so one of other or fewer images replaces nothing.
"""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..cache import content_key
from ..cache.files import published
from ..configs.errors import RunError, refuse_newer
from .metrics import Detections
from .run_files import MODEL, TRACES

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
WITH_PRIORS, WITHOUT_PRIORS = "with_priors", "without_priors"
QUERY_KINDS = ("prior", "selected", "learned")

_DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError)
_ROWS_PER_CHUNK = 4096


@dataclass(frozen=True)
class Trace:
    """One image. A step is one query in one layer; they go layer by layer, and a pruned query has no more."""

    kinds: NDArray[np.uint8]  # [Q] index into QUERY_KINDS, for the queries of the first layer
    layer_sizes: NDArray[np.int32]  # [L] steps in each layer
    step_queries: NDArray[np.int32]  # [S]
    step_boxes: NDArray[np.float32]  # [S, 4] xyxy fractions of the image
    step_scores: NDArray[np.float16]  # [S] of its best class
    step_classes: NDArray[np.int16]  # [S]
    found_steps: NDArray[np.int32]  # [N] the step, in the last layer, that gave each detection
    found_scores: NDArray[np.float64]  # [N]
    found_classes: NDArray[np.int16]  # [N]

    @property
    def found_queries(self) -> NDArray[np.int32]:
        return self.step_queries[self.found_steps]

    def detections(self, size: NDArray[np.int64]) -> Detections:
        """In the pixels of [2] width and height."""
        boxes = self.step_boxes[self.found_steps] * np.tile(size, 2)
        return Detections(boxes, self.found_scores, self.found_classes.astype(np.int64))


_COLUMNS = [column.name for column in fields(Trace)]


def write_traces(run: Path, mode: str, traces: Mapping[str, Trace]) -> None:
    """`traces` are by image key."""
    keys = sorted(traces)
    path = run / TRACES / f"{mode}-{hashlib.sha256(''.join(keys).encode()).hexdigest()[:16]}.h5"
    path.parent.mkdir(exist_ok=True)
    with published(path) as temporary, temporary.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format_version=FORMAT_VERSION, model=content_key(run / MODEL), mode=mode)
        file["keys"] = np.array(keys, dtype="S32")
        for name in _COLUMNS:
            pieces = [getattr(traces[key], name) for key in keys]
            values = np.concatenate(pieces)
            chunks, most = (_ROWS_PER_CHUNK, *values.shape[1:]), (None, *values.shape[1:])
            file.create_dataset(f"data/{name}", data=values, chunks=chunks, maxshape=most, fletcher32=True)
            file[f"offsets/{name}"] = np.cumsum([0, *map(len, pieces)], dtype=np.int64)


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        file: Any = h5py.File(path, locking=False)  # kept open, so that replacing it does not disturb a reader
        refuse_newer(file.attrs, FORMAT_VERSION, path, RunError)
        self.model, self.mode, self.keys = file.attrs["model"], file.attrs["mode"], file["keys"][:].astype(str).tolist()
        self._columns = [(file[f"data/{name}"], file[f"offsets/{name}"][:]) for name in _COLUMNS]

    def read(self, row: int) -> Trace:
        try:
            return Trace(*(values[offsets[row] : offsets[row + 1]] for values, offsets in self._columns))
        except _DAMAGE:
            raise RunError(f"{self.path} is damaged. Remove it, and run `damm eval --model` again.") from None


class StoredTraces:
    """The traces of a run's present model, by mode and image key. The latest evaluation of an image counts."""

    def __init__(self, run: Path) -> None:
        self._places: dict[str, dict[str, tuple[_File, int]]] = {}
        model = content_key(run / MODEL)
        for path in sorted((run / TRACES).glob("*.h5"), key=lambda path: path.stat().st_mtime_ns):
            try:
                file = _File(path)
            except _DAMAGE:
                log.warning("%s is damaged, and is left out. `damm eval --model` stores it again.", path)
                continue
            if file.model == model:
                self._places.setdefault(file.mode, {}).update({key: (file, row) for row, key in enumerate(file.keys)})

    @property
    def modes(self) -> Sequence[str]:
        return [mode for mode in (WITH_PRIORS, WITHOUT_PRIORS) if mode in self._places]

    def cover(self, mode: str, keys: Iterable[str]) -> bool:
        return self._places.get(mode, {}).keys() >= set(keys)

    def get(self, mode: str, key: str) -> Trace | None:
        place = self._places.get(mode, {}).get(key)
        return None if place is None else place[0].read(place[1])
