"""The network's shape."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, model_validator

from .budget import TRAINED, Budget
from .fields import PositiveShare, QueryCount, Section, Share, Side, Text


class BackboneSettings(Section):
    name: Text = "resnet18d"  # a timm model
    pretrained: bool = True  # start from timm's weights
    weights: Text | None = None  # a local file to take those weights from
    frozen_stride: NonNegativeInt = 2  # layers that make maps up to this stride are not trained
    first_shortcut: bool = False  # give a ResNet-18's or -34's first block a projection shortcut, as RT-DETR does

    def untrained(self) -> Self:
        """For weights that come from elsewhere, so that nothing is downloaded."""
        return self.model_copy(update={"pretrained": False, "weights": None})


class EncoderSettings(Section):
    kind: Literal["hybrid", "deformable"] = "hybrid"  # RT-DETR's `hybrid`, or Deformable DETR's `deformable`
    width: Annotated[int, Field(ge=16, multiple_of=4)] = 256  # channels of each map
    heads: PositiveInt = 8  # attention heads
    feedforward: PositiveInt = 1024  # hidden width after attention
    expansion: PositiveFloat = 0.5  # hybrid: width inside a fusion block, as a share of `width`
    depth: PositiveInt = 3  # hybrid: RepVGG blocks in a fusion block
    layers: Annotated[int, Field(ge=1, le=24)] = 6  # deformable: layers


class QuerySettings(Section):
    selected: QueryCount | None = None  # queries picked by the encoder
    min_selected: Annotated[QueryCount, Field(ge=1)] = 300  # floor when `selected` is worked out
    skip_border: bool = False  # blank the tokens in the canvas's outer 1% before picking, as RT-DETR does
    learned: QueryCount = 20  # queries that are parameters
    appearance: bool = True  # use what the proposer gave: embeddings, scores and boxes
    polygon: bool = True  # use what the segmenter gave; with both off, no priors are needed
    priors: Annotated[QueryCount, Field(ge=1)] | None = None  # most prior queries, best first; as many as `selected`
    yielding: Share = 0  # share of the selected queries that give their places to an image's priors, to save time
    reference: Literal["fixed", "global", "polygon"] = "polygon"  # a query's first box: `fixed`, `global` or `polygon`
    box_anchor: bool = True  # measure that box, and the polygon, from the prior's box rather than from the canvas
    score_residual: bool = True  # a prior query sees the proposer's scores, and its logits start from them
    polygon_points: Annotated[int, Field(ge=4, le=256)] = 32  # points of a resampled polygon
    embedding_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2  # on a prior's embedding

    @model_validator(mode="after")
    def _some_need_no_prior(self) -> Self:
        if not (self.selected_count or self.learned):
            raise ValueError("selected and learned cannot both be 0, as an image may have no priors")
        return self

    @property
    def selected_count(self) -> int:
        return self.min_selected if self.selected is None else self.selected

    @property
    def prior_count(self) -> int:
        return self.priors or self.selected_count or self.learned

    @property
    def use_priors(self) -> bool:
        return self.appearance or self.polygon

    @property
    def use_scores(self) -> bool:
        return self.appearance and self.score_residual


class DecoderSettings(Section):
    width: Annotated[int, Field(ge=16)] = 256  # width of a query
    layers: Annotated[int, Field(ge=1, le=24)] = 3  # decoder layers
    heads: PositiveInt = 8  # attention heads
    feedforward: PositiveInt = 1024  # hidden width of a layer's MLP
    attention: Literal["sampled", "dense"] = "sampled"  # over deformably `sampled` keys, or `dense`, over all
    points: PositiveInt = 4  # points that a head samples on each map
    dual_stream: bool = True  # separate semantic and spatial dot products; off gives a single stream
    fusion: Literal["none", "partial", "full"] = "full"  # which halves adapt: `none`, `partial` or `full`
    shared_heads: bool = False  # one set of class and box heads for all layers
    prior_box_head: bool = False  # prior queries have a last box layer of their own
    box_update: Literal["relative", "logit"] = "relative"  # `relative`, or RT-DETR's `logit`
    iterative_boxes: bool = True  # each layer starts from the boxes of the one before, not from the first
    overlap_bias: bool = True  # let queries attend to those whose boxes overlap theirs
    keep: tuple[PositiveShare, ...] | None = None  # share of an image's queries left after each layer but the last
    drop: tuple[NonNegativeInt, ...] | None = None  # in place of `keep`: queries dropped after each layer
    reserved: Share = 0.4  # in training, the share of survivors' places closed to priors
    budget: Text = TRAINED  # what runs at inference unless `--budget` is given; see [pruning](pruning.md)

    @model_validator(mode="after")
    def _schedules_fit(self) -> Self:
        if self.keep is not None and len(self.keep) != self.layers - 1:
            raise ValueError(f"keep needs {self.layers - 1} shares, one for each layer but the last")
        if self.drop is not None and len(self.drop) != self.layers:
            raise ValueError(f"drop needs {self.layers} counts, one for each layer")
        self.read_budget(self.budget)
        return self

    def read_budget(self, text: str) -> Budget:
        """Raises a ValueError of one sentence."""
        halving = [1 - 0.5 * layer / (self.layers - 1) for layer in range(1, self.layers)]
        try:
            trained = Budget(keep=self.keep or (() if self.drop else tuple(halving)), drop=self.drop or ())
            budget = Budget.parse(text, trained)
        except ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"{name}: " for name in first["loc"][:1])
            raise ValueError(place + first["msg"].removeprefix("Value error, ")) from None
        if max(budget.layers or 0, len(budget.drop)) > self.layers or len(budget.keep) > max(1, self.layers - 1):
            raise ValueError(f"it asks for more layers than the decoder's {self.layers}")
        return budget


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

    @model_validator(mode="after")
    def _drops_leave_queries(self) -> Self:
        dropped, pool = sum(self.decoder.drop or ()), self.queries.selected_count + self.queries.learned
        if self.queries.selected is not None and dropped >= pool:
            raise ValueError(f"decoder.drop removes {dropped} queries of {pool}, so raise queries.selected")
        return self
