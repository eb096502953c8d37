"""One HDF5 file with the records of some images. It is written once and named after its own checksum.

Datasets are contiguous, so HDF5 is asked only where they lie, and records are then read as plain bytes.
That is several times faster, and leaves no handle to share between threads or across a fork.
"""

import hashlib
import io
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from .files import content_key, write_whole

Columns = Mapping[str, NDArray[Any]]

# HDF5 reports damage as any of these, depending on the structure that it hit.
DAMAGE = (OSError, KeyError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Entry:
    key: str  # the image's content
    boxes_digest: str  # ties polygons to the very boxes that prompted them
    columns: Columns

    @property
    def name(self) -> bytes:
        return (self.key + self.boxes_digest).encode()


def write_shard(folder: Path, entries: Sequence[Entry], provenance: Mapping[str, str]) -> Path:
    buffer, names = io.BytesIO(), sorted(entries[0].columns)
    # From this version on, HDF5 checksums its own structures; `checksums` covers the values.
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file.attrs.update({name: np.bytes_(text.encode()) for name, text in provenance.items()})
        file["keys"] = np.array([entry.key for entry in entries], dtype="S32")
        file["boxes_digests"] = np.array([entry.boxes_digest for entry in entries], dtype="S16")
        sums = [_checksum(entry.name, (entry.columns[name] for name in names)) for entry in entries]
        file["checksums"] = np.array(sums, dtype=np.uint32)
        for name in names:
            pieces = [entry.columns[name] for entry in entries]
            file[f"data/{name}"] = np.concatenate(pieces)
            file[f"offsets/{name}"] = np.cumsum([0, *map(len, pieces)], dtype=np.int64)
    content = buffer.getvalue()
    path = folder / f"{hashlib.sha256(content).hexdigest()[:32]}.h5"
    write_whole(path, content)
    return path


def _checksum(name: bytes, columns: Iterable[NDArray[Any]]) -> int:
    total = zlib.crc32(name)
    for values in columns:
        total = zlib.crc32(np.ascontiguousarray(values).data, total)
    return total


class _Column(NamedTuple):
    address: int  # of its first row in the file
    dtype: np.dtype
    shape: tuple[int, ...]
    offsets: NDArray[np.int64]


class Shard:
    def __init__(self, path: Path) -> None:
        self.path = path

    def is_intact(self) -> bool:
        return content_key(self.path) == self.path.stem

    def names(self) -> NDArray[Any]:
        """Each row's image key, followed by its boxes digest."""
        with self._open() as file:
            return np.strings.add(_read(file, "keys"), _read(file, "boxes_digests"))

    def read(self, row: int, name: bytes) -> dict[str, NDArray[Any]]:
        checksums, columns = self._layout
        record = {}
        with self.path.open("rb", buffering=0) as file:
            for column, (address, dtype, shape, offsets) in columns.items():
                start, end = offsets[row : row + 2].tolist()
                if not 0 <= start <= end <= shape[0]:
                    raise ValueError("its offsets point outside it")
                record[column] = values = np.empty((end - start, *shape[1:]), dtype)
                if values.size:
                    file.seek(address + start * values.strides[0])
                    file.readinto(values.data)
        if _checksum(name, record.values()) != checksums[row]:
            raise ValueError("a checksum differs")
        return record

    @cached_property
    def _layout(self) -> tuple[NDArray[np.uint32], dict[str, _Column]]:
        columns = {}
        with self._open() as file:
            for name in sorted(map(bytes.decode, h5py.h5g.open(file, b"data"))):
                data = h5py.h5d.open(file, f"data/{name}".encode())
                columns[name] = _Column(data.get_offset(), data.dtype, data.shape, _read(file, f"offsets/{name}"))
            return _read(file, "checksums"), columns

    @contextmanager
    def _open(self) -> Iterator[Any]:
        # h5py's low-level calls take a third of the time, which counts when a cache has thousands of shards.
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_file_locking(False, True)  # a published shard never changes
        file = h5py.h5f.open(bytes(self.path), h5py.h5f.ACC_RDONLY, access)
        try:
            yield file
        finally:
            file.close()


def _read(file: Any, name: str) -> NDArray[Any]:
    dataset = h5py.h5d.open(file, name.encode())
    values = np.empty(dataset.shape, dataset.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values
