"""A split's images joined to their cached priors. Needs no torch."""

import logging
import os
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..cache import PriorCache, Priors, content_key
from ..configs.errors import CacheError, ImageError
from .datasets import Dataset
from .datasets.images import read_header
from .datasets.threads import map_in_threads
from .progress import track

log = logging.getLogger(__name__)

_FILES_PER_TASK = 64


def default_folder(dataset: Path | str) -> Path:
    """Where a dataset's cache and run go unless told otherwise, whether it was named by folder or by label file."""
    path = Path(os.path.abspath(dataset))  # noqa: PTH100 (a link keeps its own name)
    if path.suffix.lower() in (".json", ".yaml", ".yml", ".odgt") and not path.is_dir():
        path = path.parent
    return Path("runs") / (path.parent if path.name == "annotations" else path).name


def image_keys(paths: NDArray[Any], title: str) -> list[str]:
    return list(map_in_threads(image_key, paths.tolist(), f"Hashing {title}", _FILES_PER_TASK))


def image_key(path: Path | str) -> str:
    """The image's content key; empty for a file that cannot be opened."""
    path = Path(path)
    try:
        return content_key(path) if path.is_file() else ""
    except OSError:
        return ""


class CachedSplit:
    """Refuses a readable image that is not cached, which would otherwise pass for one without priors."""

    def __init__(self, dataset: Dataset, name: str, cache: PriorCache) -> None:
        require_same_classes(dataset, cache)
        self.split, self.cache = dataset.split(name), cache
        keys = image_keys(self.split.paths, name)
        self.keys = np.array(keys, dtype="S32")
        self.readable = np.zeros(len(keys), dtype=bool)
        for index, key in enumerate(track(keys, f"Checking {name}", len(keys))):
            sample = self.split[index]
            try:
                # A cached image has been decoded before, so only its labelled size can be wrong.
                if key not in cache or read_header(sample.path).size != (sample.width, sample.height):
                    sample.load()
            except ImageError as error:
                log.warning("%s", error)
                continue
            if key not in cache:
                lacking = sum(one not in cache for one in keys)
                has_only_first = 0 < index == len(keys) - lacking
                options = f"add --limit {index}" if has_only_first else "repeat its --limit and --frame-step"
                raise CacheError(
                    f"{cache.folder} lacks {lacking} of the {len(keys)} {name} images, such as {sample.path}. "
                    f"Run `damm precompute` on them, or {options}."
                )
            self.readable[index] = True

    def take(self, images: NDArray[np.int64]) -> Self:
        part = copy(self)
        part.split, part.keys, part.readable = self.split.take(images), self.keys[images], self.readable[images]
        return part

    def __len__(self) -> int:
        return len(self.split)

    def priors(self, index: int) -> Priors:
        return self.cache[self.keys[index].decode()]


def require_same_classes(dataset: Dataset, cache: PriorCache) -> None:
    if dataset.classes != cache.variant.classes:
        raise CacheError(
            f"The priors in {cache.folder} are for the classes {','.join(cache.variant.classes)}, not "
            f"{','.join(dataset.classes)}. Open the dataset with those classes, or precompute these."
        )
