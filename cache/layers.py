"""A folder of shards that all follow from the same settings."""

import logging
from pathlib import Path

import numpy as np

from ..configs.errors import CacheError
from .files import remove_partial_files
from .shards import DAMAGE, Columns, Shard

log = logging.getLogger(__name__)


class Layer:
    """The records that the folder held when it was opened, by name: an image's key, then its boxes' digest."""

    def __init__(self, folder: Path) -> None:
        self._shards, names = [], []
        for shard in _shards(folder):
            try:
                names.append(shard.names())
                self._shards.append(shard)
            except DAMAGE:
                log.warning(
                    "%s is damaged, so its images count as not cached; `damm precompute` redoes them.", shard.path
                )
        # Sorted arrays rather than a dict, so that forked workers share the index instead of copying it.
        self._starts = np.cumsum([0, *map(len, names)])
        self._names, self._places = np.unique(np.concatenate([np.empty(0, "S48"), *names]), return_index=True)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: bytes) -> bool:
        index = self._names.searchsorted(name)
        return bool(index < len(self) and self._names[index] == name)

    def keys(self) -> list[str]:
        """The images that have a record, sorted."""
        return list(dict.fromkeys(self._names.astype("S32").astype(str).tolist()))

    def names(self, key: str) -> list[bytes]:
        """An image's records. It has several only if it was computed twice, with other rounding."""
        if not key:
            return []
        start, end = self._names.searchsorted([key.encode(), key.encode() + b"\xff"])
        return self._names[start:end].tolist()

    def read(self, name: bytes) -> Columns:
        place = self._places[self._names.searchsorted(name)]
        number = self._starts.searchsorted(place, "right").item() - 1
        shard = self._shards[number]
        try:
            return shard.read(place - self._starts[number], name)
        except DAMAGE as error:
            raise CacheError(f"{shard.path} is damaged ({error}). Run `damm precompute` again to redo it.") from None


def set_damage_aside(folder: Path) -> None:
    """Checks every byte of a layer, so that a writer redoes what cannot be trusted."""
    remove_partial_files(folder)
    for shard in _shards(folder):
        if not shard.is_intact():
            log.warning("%s is damaged. It is set aside, and its images are computed again.", shard.path)
            shard.path.replace(shard.path.with_suffix(".damaged"))


def _shards(folder: Path) -> list[Shard]:
    return [Shard(path) for path in sorted(folder.glob("[0-9a-f]" * 32 + ".h5"))]
