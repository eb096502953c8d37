"""The hardware, and how it is used."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from .fields import Section, Text

Precision = Literal["auto", "float32", "bfloat16", "float16"]


class MachineSettings(Section):
    """How the work is done here. A cache or a run continues when these change."""

    device: Text = "auto"  # `auto`, `cpu`, `cuda` or `cuda:N`; precompute and training take several, with commas
    precision: Precision = "auto"  # `auto`, `float32`, `bfloat16` or `float16`
    compile: bool | None = None  # train with torch.compile; by default for long runs, where it works
    pass_size: PositiveInt | None = None  # most canvases in a forward pass; the rest of a step is accumulated
    workers: NonNegativeInt | None = None  # processes that load images
    prior_batch: Annotated[int, Field(ge=1, le=256)] | None = None  # most images that precompute runs at once
    prior_threads: Annotated[int, Field(ge=1, le=64)] | None = None  # batches that it has under way on each device
    save_seconds: NonNegativeFloat = 60  # most work that a kill can lose
