"""A dataset's images without their labels, and the batches that they go in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ...configs.errors import ImageError
from ..cached_split import image_key
from ..datasets import Dataset
from ..datasets.records import load_sized

Batch = list[int]  # image numbers

_MAX_PIXELS_IN_BATCH = 50_000_000


@dataclass(frozen=True)
class ImageList:
    """Images are numbered through the splits in turn."""

    paths: NDArray[Any]  # [I]
    sizes: NDArray[np.int64]  # [I, 2] width, height

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        splits = dataset.splits.values()
        return cls(np.concatenate([one.paths for one in splits]), np.concatenate([one.sizes for one in splits]))

    def load(self, number: int) -> tuple[str, Image]:
        """The image's key, and the pixels that it stands for."""
        path = Path(str(self.paths[number]))
        key, image = image_key(path), load_sized(path, tuple(self.sizes[number].tolist()))
        if image_key(path) != key:
            raise ImageError(f"{path}: changed while it was being read; run the command again")
        return key, image

    def batches(self, most: int) -> list[Batch]:
        """Images of one size, in an order that mixes the dataset so that the first ones are a fair sample.

        Rounding depends on batch-mates, so these follow from the dataset alone, not from what is cached or who
        computes it. Then a run that was stopped, or shared among GPUs, stores the same bits as any other.
        """
        order = np.lexsort(self.sizes.T)
        batches = []
        for same_size in np.split(order, np.flatnonzero(np.diff(self.sizes[order], axis=0).any(1)) + 1):
            pixels = self.sizes[same_size].prod(1).max(initial=1)
            step = int(np.clip(_MAX_PIXELS_IN_BATCH // pixels, 1, most))
            batches += [same_size[start : start + step].tolist() for start in range(0, len(same_size), step)]
        return [batches[index] for index in np.random.default_rng(0).permutation(len(batches))]
