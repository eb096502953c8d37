"""Every setting, with its default. A `None` is worked out from the training set or the hardware."""

from typing import Self

from pydantic import Field

from .fields import MAX_QUERIES, STRIDE, Section
from .machine import MachineSettings
from .model import BackboneSettings, DecoderSettings, EncoderSettings, InputSettings, ModelSettings, QuerySettings
from .priors import NO_SEGMENTER, Phrases, PolygonSettings, ProposerSettings, SegmenterSettings, TilingSettings
from .training import AugmentSettings, TrainSettings

__all__ = [
    "MAX_QUERIES",
    "NO_SEGMENTER",
    "PRIOR_SECTIONS",
    "STRIDE",
    "AugmentSettings",
    "BackboneSettings",
    "DecoderSettings",
    "EncoderSettings",
    "InputSettings",
    "MachineSettings",
    "ModelSettings",
    "Phrases",
    "PolygonSettings",
    "ProposerSettings",
    "QuerySettings",
    "Section",
    "SegmenterSettings",
    "Settings",
    "TilingSettings",
    "TrainSettings",
]

PRIOR_SECTIONS = {"proposer", "tiling", "segmenter", "polygons"}


class Settings(ModelSettings):
    proposer: ProposerSettings = ProposerSettings()
    tiling: TilingSettings = TilingSettings()
    segmenter: SegmenterSettings = SegmenterSettings()
    polygons: PolygonSettings = PolygonSettings()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    machine: MachineSettings = MachineSettings()
    # The keys that the user gave, rather than a preset. Only these outrank the shape of `train.init`.
    stated: frozenset[str] = Field(default=frozenset(), exclude=True)

    def on(self, device: str) -> Self:
        return self.model_copy(update={"machine": self.machine.model_copy(update={"device": device})})
