"""The three sources of queries: priors, the encoder's best tokens, and parameters."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert

from ...configs.settings import DecoderSettings, QuerySettings
from .boxes import MIN_SIDE, refine, to_xyxy
from .layers import Linear, class_head, in_float32, is_cpu_inference, mlp, take
from .noise import Stream, uniform
from .records import Predictions, PriorBatch, QueryKind, Targets, TokenPredictions
from .tokens import ANCHOR_SIDE, LEVELS, Memory, first_tokens

_CENTRE = 0.5  # as a box, DAMM's fixed reference: zero before the sigmoid
_TOKENS_AT_ONCE = 4200
_BORDER = 0.01  # of the canvas
_LOWEST_SCORE = 1e-3  # a class that the proposer rules out stays within reach of training
_HIGHEST_SCORE = 1 - 1e-5


class Queries(NamedTuple):
    state: Tensor  # [B, Q, D] feeds the heads
    semantic: Tensor  # [B, Q, D] the halves as they first were
    spatial: Tensor  # [B, Q, D]
    boxes: Tensor  # [B, Q, 4] cxcywh
    prior_logits: Tensor  # [B, Q, C] the proposer's, for prior queries
    kinds: Tensor  # [B, Q] QueryKind

    @classmethod
    def without_prior(cls, semantic: Tensor, boxes: Tensor, kind: int, classes: int) -> Self:
        semantic, shape = semantic.float(), boxes.shape[:2]
        kinds = torch.full(shape, kind, device=boxes.device)
        return cls(semantic, semantic, torch.zeros_like(semantic), boxes, boxes.new_zeros(*shape, classes), kinds)

    @classmethod
    def join(cls, groups: list[Self]) -> Self:
        return cls(*(torch.cat(columns, 1) for columns in zip(*groups, strict=True)))

    def take(self, rows: Tensor) -> Self:
        return type(self)(*(take(column, rows) for column in self))


def share_places(priors: Queries, selected: Queries, yielding: float) -> Queries:
    """Joins them. Each prior takes the place of the worst selected query that is left, up to a share of those.

    So priors cost little time, and an image's pool does not depend on how its batch is padded.
    """
    count = selected.kinds.shape[1]
    shared = min(priors.kinds.shape[1], int(yielding * count))
    if not shared:
        return Queries.join([priors, selected])
    is_prior = priors.kinds[:, :shared] != QueryKind.PADDING

    def join(own: Tensor, other: Tensor) -> Tensor:
        chosen = is_prior if own.ndim == 2 else is_prior[..., None]
        contested = torch.where(chosen, own[:, :shared], other[:, count - shared :].flip(1))
        return torch.cat([contested, own[:, shared:], other[:, : count - shared]], 1)

    return Queries(*(join(*columns) for columns in zip(priors, selected, strict=True)))


class PriorQueries(nn.Module):
    """One query per prior: its embedding is the semantic half (Eq. 1), and its polygon the spatial one (Eq. 2)."""

    def __init__(self, classes: int, embedding_width: int, settings: QuerySettings, decoder: DecoderSettings) -> None:
        super().__init__()
        self.settings, self.width, self.box_update = settings, decoder.width, decoder.box_update
        width = decoder.width
        if settings.appearance:
            self.appearance = Linear(embedding_width, width)
        if settings.use_scores:
            self.scores = Linear(2 * classes + 1, width)
        if settings.polygon:
            self.polygon = mlp(2 * settings.polygon_points + (7 if settings.box_anchor else 0), 2 * width, width)
        # Without a polygon there is nothing to predict a reference from.
        self.strategy = "global" if settings.reference == "polygon" and not settings.polygon else settings.reference
        if self.strategy == "polygon":
            self.reference = mlp(width, width, 4, start_at_zero=True)
        elif self.strategy == "global":
            self.global_reference = nn.Parameter(torch.zeros(4))

    def forward(self, priors: PriorBatch, seeds: Tensor | None = None) -> Queries:
        settings = self.settings
        semantic = spatial = priors.boxes.new_zeros(*priors.valid.shape, self.width)
        logits = torch.zeros_like(priors.scores)
        if settings.appearance:
            embeddings = functional.layer_norm(priors.embeddings.float(), priors.embeddings.shape[2:])
            if self.training and seeds is not None and (chance := settings.embedding_dropout):
                is_kept = uniform(seeds, Stream.EMBEDDING_DROPOUT, *embeddings.shape[1:]) >= chance
                embeddings = embeddings * is_kept / (1 - chance)
            semantic = self.appearance(embeddings)
        else:  # the box is the proposer's too
            priors = priors._replace(boxes=box_convert(priors.extents, "xyxy", "cxcywh").clamp(min=MIN_SIDE))
        if settings.use_scores:
            logits = priors.scores.clamp(_LOWEST_SCORE, _HIGHEST_SCORE).logit()
            confidence = torch.cat([priors.scores, logits / 7, logits.amax(-1, keepdim=True) / 2], -1)
            semantic = semantic + self.scores(confidence)
        semantic = semantic.float()
        with in_float32(semantic):
            if settings.polygon:
                spatial = self.polygon(_shape_features(priors) if settings.box_anchor else priors.outlines.flatten(2))
            boxes = self.first_boxes(priors, spatial)
        kinds = torch.where(priors.valid, QueryKind.PRIOR, QueryKind.PADDING)
        return Queries(semantic + spatial, semantic, spatial, boxes, logits, kinds)

    def first_boxes(self, priors: PriorBatch, spatial: Tensor) -> Tensor:
        """[B, N, 4] the references of Table 4, of which Eq. 7 is the last."""
        anchors = priors.boxes if self.settings.box_anchor else torch.full_like(priors.boxes, _CENTRE)
        if self.strategy == "fixed":
            return anchors
        deltas = self.global_reference if self.strategy == "global" else self.reference(spatial)
        return refine(anchors, deltas, self.box_update)


def _shape_features(priors: PriorBatch) -> Tensor:
    """[B, N, 2K + 7] the polygon in its own box's frame, so that one shape reads the same at any place and size."""
    centres, sizes = priors.boxes[..., :2], priors.boxes[..., 2:]
    points = 2 * (priors.outlines - centres[:, :, None]) / sizes[:, :, None]
    overhang = 8 * (priors.extents - to_xyxy(priors.boxes)) / sizes.repeat(1, 1, 2)
    features = [points.flatten(2), overhang, sizes.log() + 3, 4 * priors.qualities[..., None] - 3]
    return torch.cat(features, -1).clamp(-4, 4)


class SelectedQueries(nn.Module):
    """The tokens that look most like objects (SQ-DETR Eq. 3)."""

    def __init__(self, classes: int, settings: QuerySettings, decoder: DecoderSettings) -> None:
        super().__init__()
        width, self.box_update = decoder.width, decoder.box_update
        self.count, self.border = settings.selected_count, _BORDER * settings.skip_border
        self.project = nn.Sequential(Linear(width, width), nn.LayerNorm(width))
        self.class_head = class_head(width, classes)
        self.box_head = mlp(width, width, width, 4, start_at_zero=True)

    def forward(self, memory: Memory, share: float, targets: Targets | None) -> tuple[Queries, TokenPredictions | None]:
        features, count = memory.features, min(math.ceil(share * self.count), memory.features.shape[1])
        # RT-DETR zeroes the features of tokens in the border, and gives them a box of ones.
        centres = memory.anchors[:, :2]
        inside = (torch.minimum(centres, 1 - centres) > self.border).all(1, keepdim=True)  # [T, 1]
        if targets is None:
            logits, scores = None, self._best_logits(features)
            if self.border:
                scores = torch.where(inside.T, scores, self._best_logits(torch.zeros_like(features[:1, :1])))
            rows = scores.topk(count, dim=1).indices
        else:
            logits = self._classify(features * inside if self.border else features)
            best = logits.amax(-1).topk(count, dim=1).indices
            rows = torch.cat([best, _owners(targets.boxes, memory.sizes, self.border)], 1)

        chosen = self.project(take(features, rows) * inside[rows]).float()
        with in_float32(chosen):
            boxes = torch.where(inside[rows], refine(memory.anchors[rows], self.box_head(chosen), self.box_update), 1)
        classes = self.class_head.out_features
        queries = Queries.without_prior(chosen[:, :count].detach(), boxes[:, :count], QueryKind.SELECTED, classes)
        if logits is None:
            return queries, None
        selected = Predictions(self.class_head(chosen[:, :count]).float(), queries.boxes, queries.kinds)
        return queries, TokenPredictions(logits, centres, rows[:, count:], boxes[:, count:], selected)

    def _classify(self, features: Tensor) -> Tensor:
        return self.class_head(self.project(features)).float()

    def _best_logits(self, features: Tensor) -> Tensor:
        """[B, T, D] -> [B, T]. A processor does it in pieces that stay in its cache."""
        if not is_cpu_inference(features):
            return self._classify(features).amax(-1)
        pieces = features.flatten(0, 1).split(_TOKENS_AT_ONCE)
        return torch.cat([self._classify(piece).amax(-1) for piece in pieces]).view(features.shape[:2])


def _owners(boxes: Tensor, sizes: Tensor, border: float) -> Tensor:
    """[B, M, 4] boxes -> [B, M] the token nearest each centre, on the map whose anchors are nearest in size."""
    levels = (boxes[..., 2:].prod(-1).sqrt() / ANCHOR_SIDE).log2().round().long().clamp(0, LEVELS - 1)
    margins = (border * sizes[levels] + 0.5).long()  # cells in the border
    cells = (boxes[..., :2] * sizes[levels]).long().clamp(margins, sizes[levels] - 1 - margins)
    return first_tokens(sizes)[levels] + cells[..., 1] * sizes[levels, 0] + cells[..., 0]


class LearnedQueries(nn.Module):
    """Queries that are the same for every image (Eq. 3)."""

    def __init__(self, classes: int, settings: QuerySettings, width: int) -> None:
        super().__init__()
        self.classes, count = classes, settings.learned
        self.semantic = nn.Parameter(torch.randn(count, width))
        boxes = torch.cat([0.1 + 0.8 * torch.rand(count, 2), 0.1 + 0.4 * torch.rand(count, 2)], 1)
        self.box_logits = None if settings.reference == "fixed" else nn.Parameter(boxes.logit())

    def forward(self, batch: int) -> Queries:
        semantic = self.semantic.repeat(batch, 1, 1)
        boxes = torch.full_like(semantic[..., :4], _CENTRE) if self.box_logits is None else self.box_logits.sigmoid()
        return Queries.without_prior(semantic, boxes.expand(batch, -1, -1), QueryKind.LEARNED, self.classes)
