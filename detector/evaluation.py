"""Scores a model, or the priors alone, on a split."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from ..cache import PriorCache
from ..configs.errors import ModelError
from ..configs.settings import MachineSettings
from ..pipeline.cached_split import CachedSplit
from ..pipeline.datasets import Dataset, Split
from .baseline import prior_detections
from .metrics import Detections, Scores, protocol_name, score
from .run_files import run_folder_of

if TYPE_CHECKING:
    from ..pipeline.ranks import Ranks
    from .checkpoint import Model
    from .export.runtime import OnnxModel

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


def ignores_class(benchmark: str | None) -> bool:
    """Then a box's second-best class would count as a false detection of its own."""
    return benchmark in _CLASS_BLIND_PROTOCOLS


def best_class_only(boxes: np.ndarray) -> np.ndarray:
    """The first row of each distinct box among [N, 4] that come best first."""
    return np.sort(np.unique(boxes, axis=0, return_index=True)[1])


def suit_protocol(detections: list[Detections], protocol: str) -> list[Detections]:
    if not ignores_class(protocol):
        return detections
    ranked = (found[np.argsort(-found.scores, kind="stable")] for found in detections)
    return [found[best_class_only(found.boxes)] for found in ranked]


def evaluate(
    dataset: Dataset,
    cache: PriorCache | None = None,
    model: Model | OnnxModel | None = None,
    *,
    split: str = "val",
    protocol: str | None = None,
    max_detections: int | None = None,
    machine: MachineSettings | None = None,
    run: Path | None = None,
    ranks: Ranks | None = None,
) -> Evaluation:
    """Give a cache for the priors alone, a model for the model without priors, or both.

    `run` is where the model was loaded from. If that is a run's folder, what the viewer needs is stored in it.
    `ranks`, such as `Ranks.launched()`, share out the model's work, and each must call this.
    """
    protocol, images = protocol_name(dataset, protocol), dataset.split(split)
    if model is None:
        if cache is None:
            raise ValueError("evaluate needs a cache, a model or both")
        detections = prior_detections(CachedSplit(dataset, split, cache))
    else:
        from ..pipeline.hardware import find_hardware  # the priors alone need no torch
        from .inference import detect
        from .team import Team
        from .tracing import Recorder

        if model.card.classes != dataset.classes:
            raise ModelError(
                f"The model finds {','.join(model.card.classes)}, not {','.join(dataset.classes)}. "
                "Open the dataset with the model's classes."
            )
        cache = None if model.card.priors is None else cache
        given = images if cache is None else CachedSplit(dataset, split, cache)
        folder = run and run_folder_of(run)
        recorder = Recorder(given) if folder else None
        with Team(ranks, find_hardware(machine or MachineSettings()).device) as team:
            found = detect(model, given, machine, max_detections, both_ways=False, recorder=recorder, team=team)
        if folder and recorder:
            recorder.store(folder)
        detections = found.without_priors if cache is None else found.with_priors
    return Evaluation.of(dataset, images, suit_protocol(detections, protocol), protocol, max_detections)
