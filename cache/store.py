"""Reading and filling one variant of a cache."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from ..configs.errors import CacheError
from .files import locked, write_whole
from .layers import Layer, set_damage_aside
from .priors import Polygons, Priors, Proposals
from .shards import Entry, write_shard
from .variants import MANIFEST, Variant, choose_variant

_MAX_PENDING_BYTES = 32 * 2**20
_MAX_PENDING_IMAGES = 2048


class PriorCache:
    """Priors by image key, as they were stored when it was opened.

    Safe to use from threads and from forked or spawned workers, and to open while a writer adds to the folder.
    """

    def __init__(self, folder: Path | str, variant: Variant | None = None) -> None:
        self.folder = Path(folder)
        self.variant = variant or choose_variant(self.folder)
        self._proposals = Layer(self.variant.proposals_folder(self.folder))
        self._polygons = Layer(self.variant.polygons_folder(self.folder))

    @property
    def is_empty(self) -> bool:
        return not len(self._proposals)

    def __contains__(self, key: str) -> bool:
        name = self._name(key)
        return name is not None and name in self._polygons

    def __getitem__(self, key: str) -> Priors:
        name = self._name(key)
        if name is None or name not in self._polygons:
            raise CacheError(f"Image {key} is not in {self.folder}. Run `damm precompute` on it.")
        return Priors(Proposals(**self._proposals.read(name)), Polygons(**self._polygons.read(name)))

    def keys(self) -> list[str]:
        """The images that have polygons, sorted."""
        return self._polygons.keys()

    def proposals(self, key: str) -> Proposals | None:
        """Also those that have no polygons in this variant yet."""
        name = self._name(key)
        return None if name is None else Proposals(**self._proposals.read(name))

    def _name(self, key: str) -> bytes | None:
        names = self._proposals.names(key)
        return max(names, key=self._polygons.__contains__) if len(names) > 1 else next(iter(names), None)


class CacheWriter:
    """Gathers priors, and publishes them as a shard of each layer. What it was given is stored however it is left."""

    def __init__(self, cache: PriorCache, provenance: Mapping[str, str], save_seconds: float) -> None:
        self._cache, self._provenance, self._save_seconds = cache, provenance, save_seconds
        self._pending: dict[str, Priors] = {}
        self._pending_bytes = 0
        self._last_save = self._last_add = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def add(self, priors: Mapping[str, Priors]) -> None:
        """These images go into the same shard."""
        self._pending |= priors
        for one in priors.values():
            self._pending_bytes += sum(values.nbytes for part in vars(one).values() for values in vars(part).values())
        now = time.monotonic()
        next_add, self._last_add = now + (now - self._last_add), now
        is_full = self._pending_bytes >= _MAX_PENDING_BYTES or len(self._pending) >= _MAX_PENDING_IMAGES
        if is_full or next_add - self._last_save >= self._save_seconds:
            self.flush()

    def flush(self) -> None:
        cache, variant = self._cache, self._cache.variant
        layers = (
            ("proposals", cache._proposals, variant.proposals_folder(cache.folder)),
            ("polygons", cache._polygons, variant.polygons_folder(cache.folder)),
        )
        # Proposals go first: after a kill in between, only the polygons are left to redo.
        for part, stored, folder in layers:
            entries = [
                Entry(key, _digest(one.proposals), vars(getattr(one, part))) for key, one in self._pending.items()
            ]
            if new := [entry for entry in entries if entry.name not in stored]:
                write_shard(folder, new, self._provenance)
        self._pending, self._pending_bytes, self._last_save = {}, 0, time.monotonic()


@contextmanager
def holding(folder: Path, variant: Variant) -> Iterator[None]:
    """Keeps other jobs out of the cache, and readies the variant for this job's writers."""
    # Shards cannot clash, so the lock only spares a second job from doing the same work.
    with locked(folder, optional=True):
        for layer_folder in (variant.proposals_folder(folder), variant.polygons_folder(folder)):
            layer_folder.mkdir(exist_ok=True)
            set_damage_aside(layer_folder)
        write_whole(variant.polygons_folder(folder) / MANIFEST, variant.model_dump_json(indent=2))
        yield


def _digest(proposals: Proposals) -> str:
    return hashlib.sha256(proposals.boxes.tobytes()).hexdigest()[:16]
