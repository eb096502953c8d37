"""The hardware, and how it is used."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from .fields import Section, Text

Precision = Literal["auto", "float32", "bfloat16", "float16"]


class MachineSettings(Section):
    """How the work is done here. No cache or run depends on these."""

    device: Text = "auto"  # `auto`, `cpu`, `cuda` or `cuda:N`; precompute takes several, with commas
    precision: Precision = "auto"  # `auto`, `float32`, `bfloat16` or `float16`
    workers: NonNegativeInt | None = None  # processes that load images
    prior_batch: Annotated[int, Field(ge=1, le=256)] | None = None  # most images that precompute runs at once
    prior_threads: Annotated[int, Field(ge=1, le=64)] | None = None  # batches that it has under way on each device
    save_seconds: NonNegativeFloat = 60  # most work that a kill can lose
