"""The network's shape."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from .fields import PositiveShare, QueryCount, Section, Share, Side, Text


class BackboneSettings(Section):
    name: Text = "resnet18d"  # a timm model with maps at strides 8, 16 and 32
    pretrained: bool = True  # start from timm's weights
    weights: Text | None = None  # a local file to take those weights from
    frozen_stride: NonNegativeInt = 2  # layers that make maps up to this stride are not trained


class EncoderSettings(Section):
    width: Annotated[int, Field(ge=16, multiple_of=4)] = 256  # channels of each map
    heads: PositiveInt = 8  # heads of the attention over the coarsest map
    feedforward: PositiveInt = 1024  # hidden width after that attention
    expansion: PositiveFloat = 0.5  # width inside a fusion block, as a share of `width`
    depth: PositiveInt = 3  # RepVGG blocks in a fusion block


class QuerySettings(Section):
    selected: Annotated[QueryCount, Field(ge=1)] | None = None  # queries picked by the encoder
    min_selected: Annotated[QueryCount, Field(ge=1)] = 300  # floor when `selected` is worked out
    learned: QueryCount = 20  # queries that are parameters
    priors: Annotated[QueryCount, Field(ge=1)] | None = None  # most prior queries, best first; as many as `selected`
    polygon_points: Annotated[int, Field(ge=4, le=256)] = 32  # points of a resampled polygon
    embedding_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2  # on a prior's embedding

    @property
    def selected_count(self) -> int:
        return self.selected or self.min_selected


class DecoderSettings(Section):
    width: Annotated[int, Field(ge=16)] = 256  # width of a query
    layers: Annotated[int, Field(ge=1, le=24)] = 3  # decoder layers
    heads: PositiveInt = 8  # attention heads
    feedforward: PositiveInt = 1024  # hidden width of a layer's MLP
    points: PositiveInt = 4  # points that a head samples on each map
    dual_stream: bool = True  # off gives plain deformable attention
    fusion: Literal["none", "partial", "full"] = "full"  # which halves adapt: `none`, `partial` or `full`
    box_update: Literal["relative", "logit"] = "relative"  # `relative`, or RT-DETR's `logit`
    overlap_bias: bool = True  # let queries attend to those whose boxes overlap theirs
    keep: tuple[PositiveShare, ...] | None = None  # share of an image's queries left after each layer but the last
    reserved: Share = 0.4  # in training, the share of survivors' places closed to priors

    @model_validator(mode="after")
    def _keep_fits(self) -> Self:
        if self.keep is not None and len(self.keep) != self.layers - 1:
            raise ValueError(f"keep needs {self.layers - 1} shares, one for each layer but the last")
        if any(later > earlier for earlier, later in pairwise(self.keep or ())):
            raise ValueError("keep cannot grow, as a pruned query never returns")
        return self

    @property
    def kept_shares(self) -> tuple[float, ...]:
        if self.keep is not None:
            return self.keep
        return tuple(1 - 0.5 * layer / (self.layers - 1) for layer in range(1, self.layers))


class InputSettings(Section):
    size: tuple[Side, Side] | None = None  # width and height that images are resized to
    max_pixels: Annotated[int, Field(ge=64 * 64)] = 1344 * 768  # cap when `size` is worked out


class ModelSettings(Section):
    """The sections that a checkpoint needs to rebuild its network."""

    backbone: BackboneSettings = BackboneSettings()
    encoder: EncoderSettings = EncoderSettings()
    queries: QuerySettings = QuerySettings()
    decoder: DecoderSettings = DecoderSettings()
    input: InputSettings = InputSettings()

    @model_validator(mode="after")
    def _heads_divide_widths(self) -> Self:
        for name, part in (("encoder", self.encoder), ("decoder", self.decoder)):
            if part.width % part.heads:
                raise ValueError(f"{name}.width ({part.width}) must be a multiple of {name}.heads ({part.heads})")
        return self
