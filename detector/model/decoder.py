"""The decoder loop: attend, predict, prune."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...configs.settings import DecoderSettings
from .attention import CrossAttention, Memory
from .boxes import iou, refine
from .denoising import Denoising
from .layers import SelfAttention, class_head, in_float32, mlp, zeroed
from .pruning import survivors
from .queries import Queries
from .records import Predictions, QueryKind

_STEEPEST_OVERLAP_BIAS = 8.0


class Decoder(nn.Module):
    def __init__(self, classes: int, settings: DecoderSettings) -> None:
        super().__init__()
        self.settings = settings
        self.box_position = mlp(4, 2 * settings.width, settings.width)
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.layers))
        self.heads = nn.ModuleList(Heads(classes, settings.width) for _ in range(settings.layers))

    def forward(
        self, queries: Queries, memory: Memory, denoising: Denoising | None = None
    ) -> tuple[list[Predictions], list[Predictions], list[Tensor]]:
        """Each layer's predictions for the queries that reached it, those for denoising, and the former's pool rows."""
        settings = self.settings
        places, pools = queries.kinds.shape[1], (queries.kinds != QueryKind.PADDING).sum(1, keepdim=True)
        groups = queries.kinds[:, :0] if denoising is None else denoising.groups
        first = groups.shape[1]  # denoising queries stand in front, and are never pruned
        if denoising is not None:
            queries = Queries.join([denoising.queries, queries])

        found, denoised, pool_rows = [], [], []
        origins = torch.arange(places, device=pools.device).expand(len(pools), -1)
        for layer, heads, share in zip(self.layers, self.heads, (*settings.kept_shares, None), strict=True):
            anchors = queries.boxes.detach()
            state = layer(queries, self.box_position(anchors), _hidden(queries.kinds, groups), memory)
            logits, deltas = heads(state, queries)
            # The loss reaches the previous layer's box too, but no further back.
            predictions = Predictions(logits, refine(queries.boxes, deltas, settings.box_update), queries.kinds)
            found.append(Predictions(*(column[:, first:] for column in predictions)))
            pool_rows.append(origins)
            if denoising is not None:
                denoised.append(Predictions(*(column[:, :first] for column in predictions)))
            queries = queries._replace(state=state, boxes=refine(anchors, deltas, settings.box_update))
            if share is not None and share < 1:
                rows, live = survivors(found[-1], pools, places, share, settings.reserved if self.training else 0)
                origins = origins.gather(1, rows)
                in_front = torch.arange(first, device=rows.device).expand(len(rows), -1)
                queries = queries.take(torch.cat([in_front, first + rows], 1))
                live = functional.pad(live, (first, 0), value=True)
                queries = queries._replace(kinds=torch.where(live, queries.kinds, int(QueryKind.PADDING)))
        return found, denoised, pool_rows


def _hidden(kinds: Tensor, denoising_groups: Tensor) -> Tensor:
    """[B, Q, Q] what each query may not see: padding, and the labels in denoising groups other than its own."""
    groups = functional.pad(denoising_groups, (0, kinds.shape[1] - denoising_groups.shape[1]), value=-1)
    foreign = (groups[:, None] >= 0) & (groups[:, None] != groups[:, :, None])
    return foreign | (kinds == QueryKind.PADDING)[:, None]


class DecoderLayer(nn.Module):
    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        width, self.fusion = settings.width, settings.fusion
        self.self_attention = SelfAttention(width, settings.heads)
        self.self_norm = nn.LayerNorm(width)
        self.cross_attention = CrossAttention(settings)
        self.cross_norm = nn.LayerNorm(width)
        self.feedforward = mlp(width, settings.feedforward, width)
        self.feedforward_norm = nn.LayerNorm(width)
        self.adapt_spatial = zeroed(nn.Linear(width, width)) if settings.fusion == "full" else None
        # Finding one's own duplicates from positions alone takes a DETR most of its long schedule.
        slopes = torch.linspace(_STEEPEST_OVERLAP_BIAS, 0, settings.heads).view(-1, 1, 1)
        self.overlap_slopes = nn.Parameter(slopes) if settings.overlap_bias else None

    def forward(self, queries: Queries, position: Tensor, hidden: Tensor, memory: Memory) -> Tensor:
        """[B, Q, D] the queries' next state (Eq. 6), from the [B, Q, D] encoding of their boxes."""
        boxes, spatial = queries.boxes.detach(), position + queries.spatial
        bias = torch.where(hidden, -math.inf, 0.0)[:, None]
        if self.overlap_slopes is not None:
            bias = torch.addcmul(bias, self.overlap_slopes, iou(boxes[:, :, None], boxes[:, None])[:, None])
        state = self.self_norm(queries.state + self.self_attention(queries.state, spatial, bias))

        semantic = queries.semantic if self.fusion == "none" else state
        if self.adapt_spatial is not None:
            spatial = spatial + self.adapt_spatial(state)
        state = self.cross_norm(state + self.cross_attention(semantic, spatial, boxes, memory))
        return self.feedforward_norm(state + self.feedforward(state))


class Heads(nn.Module):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.classes = class_head(width, classes)
        self.boxes = mlp(width, width, width, 4, start_at_zero=True)
        self.prior_correction = zeroed(nn.Linear(width, classes + 2))

    def forward(self, state: Tensor, queries: Queries) -> tuple[Tensor, Tensor]:
        """Logits [B, Q, C] and box deltas [B, Q, 4]. Untrained, a prior query repeats its prior."""
        with in_float32(state):
            state = state.float()
            # The gain and the shift serve all classes, so a rare one profits from what the common ones teach.
            correction = self.prior_correction(state)
            gain, shift, by_class = correction[..., :1], correction[..., 1:2], correction[..., 2:]
            corrected = queries.prior_logits * (0.25 * gain).clamp(-4, 1).exp() + shift + by_class
            is_prior = (queries.kinds == QueryKind.PRIOR)[..., None]
            return torch.where(is_prior, corrected, self.classes(state)), self.boxes(state)
