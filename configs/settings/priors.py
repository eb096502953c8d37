"""How priors are made. Every value here is part of a cache's fingerprint."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from .fields import PositiveShare, QueryCount, Section, Share, Text

NO_SEGMENTER = "none"


def split_phrases(text: str) -> list[str]:
    return [phrase.strip() for phrase in re.split("[,;]", text) if phrase.strip()]


Phrases = Annotated[
    tuple[Text, ...],
    BeforeValidator(lambda given: split_phrases(given) if isinstance(given, str) else given),
    Field(min_length=1),
]


class ProposerSettings(Section):
    model: Text = "IDEA-Research/grounding-dino-tiny"  # hub name, local folder or original `.pth` file
    prompts: dict[str, Phrases] = Field(default_factory=dict)  # the phrase, or phrases, to look for, by class
    threshold: Share = 0.05  # lowest score that makes a prior
    max_priors: Annotated[QueryCount, Field(ge=1)] = 300  # most priors in one image


class TilingSettings(Section):
    mode: Literal["auto", "always", "never"] = "auto"  # `auto`, `always` or `never`
    overlap: Annotated[float, Field(ge=0.05, le=0.5)] = 0.2  # the share of a tile that its neighbour sees too
    max_tiles: Annotated[int, Field(ge=2, le=1024)] = 48  # tiles grow until no more than these cover an image


class SegmenterSettings(Section):
    model: Text = "facebook/sam2.1-hiera-tiny"  # hub name, folder or `.pth` file of a SAM or SAM 2, or `none`
    size: Annotated[int, Field(ge=128, le=2048, multiple_of=128)] | None = None  # SAM 2's input side; its own
    min_window: Annotated[int, Field(ge=4, le=64)] | None = None  # in tokens, by the model; 64 decodes whole masks


class PolygonSettings(Section):
    tolerance: PositiveShare = 0.004  # simplification error, as a share of the mask's diagonal
    max_vertices: Annotated[int, Field(ge=16, le=1024)] = 64  # over all of an object's parts
    max_parts: PositiveInt = 4  # the largest parts are kept
    min_part: Share = 0.02  # parts below this share of the largest are specks

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.max_vertices < 4 * self.max_parts:
            raise ValueError("max_vertices must be at least four times max_parts")
        return self
