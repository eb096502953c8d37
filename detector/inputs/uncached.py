"""Images without priors, for a model that takes none."""

import logging

import numpy as np

from ...cache import Polygons, Priors, Proposals
from ...configs.errors import ImageError
from ...pipeline.cached_split import CachedSplit, image_keys
from ...pipeline.datasets import Dataset
from ...pipeline.datasets.threads import map_in_threads

log = logging.getLogger(__name__)


def no_priors(classes: int, embedding_width: int) -> Priors:
    boxes, scores = np.zeros((0, 4), np.float32), np.zeros((0, classes), np.float32)
    proposals = Proposals(boxes, scores, np.zeros((0, embedding_width), np.float16))
    return Priors(proposals, Polygons.from_rings([], [], boxes))


class UncachedSplit(CachedSplit):
    """Has no `cache`. As no precompute has decoded its images, it tries each one."""

    def __init__(self, dataset: Dataset, name: str) -> None:
        self.split, self._priors = dataset.split(name), no_priors(len(dataset.classes), 0)
        self.keys = np.array(image_keys(self.split.paths, name), dtype="S32")
        self.readable = np.array([*map_in_threads(self._loads, range(len(self)), f"Checking {name}")], dtype=bool)

    def _loads(self, index: int) -> bool:
        try:
            self.split[index].load()
        except ImageError as error:
            log.warning("%s", error)
            return False
        return True

    def priors(self, index: int) -> Priors:
        return self._priors
