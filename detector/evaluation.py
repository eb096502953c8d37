"""Scores a model, or the priors alone, on a split."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from ..cache import PriorCache
from ..configs.errors import ModelError
from ..configs.settings import MachineSettings
from ..pipeline.cached_split import CachedSplit
from ..pipeline.datasets import Dataset, Split
from .baseline import prior_detections
from .metrics import Detections, Scores, protocol_name, score

if TYPE_CHECKING:
    from .checkpoint import Model

_CLASS_BLIND_PROTOCOLS = ("uavdt", "detrac")


@dataclass(frozen=True)
class Evaluation:
    detections: list[Detections]  # one per image of the split
    scores: Scores | None  # None for a split without labels

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        split: Split,
        detections: list[Detections],
        protocol: str | None,
        max_detections: int | None,
    ) -> Self:
        if not split.labelled:
            return cls(detections, None)
        return cls(detections, score(dataset, split, detections, protocol=protocol, max_detections=max_detections))


def suit_protocol(detections: list[Detections], protocol: str) -> list[Detections]:
    """Where a protocol ignores class, a box's second-best class would count as a false detection of its own."""
    if protocol not in _CLASS_BLIND_PROTOCOLS:
        return detections
    ranked = (found[np.argsort(-found.scores, kind="stable")] for found in detections)
    return [found[np.sort(np.unique(found.boxes, axis=0, return_index=True)[1])] for found in ranked]


def evaluate(
    dataset: Dataset,
    cache: PriorCache | None = None,
    model: "Model | None" = None,
    *,
    split: str = "val",
    protocol: str | None = None,
    max_detections: int | None = None,
    machine: MachineSettings | None = None,
) -> Evaluation:
    """Give a cache for the priors alone, a model for the model without priors, or both."""
    protocol, images = protocol_name(dataset, protocol), dataset.split(split)
    if model is None:
        if cache is None:
            raise ValueError("evaluate needs a cache, a model or both")
        detections = prior_detections(CachedSplit(dataset, split, cache))
    else:
        from .inference import detect  # the priors alone need no torch

        if model.card.classes != dataset.classes:
            raise ModelError(
                f"The model finds {','.join(model.card.classes)}, not {','.join(dataset.classes)}. "
                "Open the dataset with the model's classes."
            )
        cache = None if model.card.priors is None else cache
        given = images if cache is None else CachedSplit(dataset, split, cache)
        found = detect(model, given, machine, max_detections, both_ways=False)
        detections = found.without_priors if cache is None else found.with_priors
    return Evaluation.of(dataset, images, suit_protocol(detections, protocol), protocol, max_detections)
