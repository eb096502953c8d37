"""The training recipe."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from .fields import PositiveShare, QueryCount, Section, Share, Text

Init = Annotated[Text | None, AfterValidator(lambda name: None if name == "none" else name)]
ClassLoss = Literal["matchability", "varifocal", "focal"]


class AugmentSettings(Section):
    flip: Share = 0.5  # chance of a mirror image
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.5)  # range of the random scale
    colour: Annotated[float, Field(ge=0, lt=1)] = 0.3  # brightness, contrast and saturation jitter
    mosaic: Share = 0.5  # chance of a canvas made of four crops around objects
    mosaic_until: Share = 0.7  # share of the schedule with mosaics
    prior_dropout: Share = 0.25  # chance that a canvas comes without its priors

    @model_validator(mode="after")
    def _zoom_is_a_range(self) -> Self:
        if not 0.1 <= self.zoom[0] <= self.zoom[1] <= 10:
            raise ValueError("zoom is [smallest, largest], between 0.1 and 10")
        return self


class TrainSettings(Section):
    init: Init = None  # a run, a checkpoint or an RT-DETR to start from, or `none`
    epochs: PositiveFloat = 72  # length of the schedule, unless `steps` or `minutes` is set
    steps: PositiveInt | None = None  # length in optimiser steps
    minutes: PositiveFloat | None = None  # length in minutes, turned once into steps
    batch_size: PositiveInt | None = None  # canvases in a step, on all devices together
    base_batch: PositiveInt = 8  # what that is on one device; on several it grows, and the rate by its root
    learning_rate: PositiveFloat = 2e-4  # AdamW's peak rate
    backbone_rate: PositiveFloat = 0.25  # the backbone's share of that rate
    muon_rate: NonNegativeFloat = 0  # Muon's multiple of that rate, for hidden matrices; at 0 they stay with AdamW
    weight_decay: NonNegativeFloat = 0.01  # on matrices and kernels
    max_gradient_norm: PositiveFloat = 0.1  # gradients are clipped to this
    warmup: Share = 0.03  # share of the schedule over which the rate rises
    ema_span: PositiveShare = 0.05  # share of the schedule that the weight average remembers
    freeze_norms: bool = False  # keep the encoder's batch statistics, as the backbone's always are
    class_loss: ClassLoss = "matchability"  # DEIM's `matchability`, RT-DETR's `varifocal`, or `focal`
    encoder_loss: Literal["centres", "matched"] = "centres"  # every token learns `centres`, or the picked are `matched`
    denoising: QueryCount = 100  # pairs of contrastive denoising queries in a canvas
    both_ways: bool = False  # decode each canvas with its priors and again without, and learn from both
    label_threshold: PositiveShare | None = None  # without labels: the lowest score that makes a prior a target
    validations: NonNegativeInt = 10  # points on the validation curve
    validation_images: PositiveInt = 500  # most images that such a point looks at
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0  # decides every random draw

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None and self.minutes is not None:
            raise ValueError("give steps or minutes, not both")
        return self

    @property
    def canvases(self) -> int:
        return self.batch_size or self.base_batch
