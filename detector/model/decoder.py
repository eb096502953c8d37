"""The decoder loop: attend, predict, prune."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...configs.settings import DecoderSettings, QuerySettings
from ...configs.settings.budget import Budget
from .attention import DenseAttention, SampledAttention
from .boxes import iou, refine
from .denoising import Denoising
from .layers import Linear, SelfAttention, class_head, in_float32, mlp, take, zeroed
from .pruning import allowance, survivors
from .queries import Queries
from .records import Outputs, Predictions, QueryKind
from .tokens import Memory

_STEEPEST_OVERLAP_BIAS = 8.0
_ATTENTIONS = {"sampled": SampledAttention, "dense": DenseAttention}


class Decoder(nn.Module):
    def __init__(self, classes: int, settings: DecoderSettings, queries: QuerySettings) -> None:
        super().__init__()
        self.settings = settings
        self.box_position = mlp(4, 2 * settings.width, settings.width)
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.layers))
        head_count = 1 if settings.shared_heads else settings.layers
        self.heads = nn.ModuleList(Heads(classes, settings, queries) for _ in range(head_count))

    def forward(self, queries: Queries, memory: Memory, budget: Budget, denoising: Denoising | None = None) -> Outputs:
        settings, depth = self.settings, budget.layers or len(self.layers)
        places, pools = queries.kinds.shape[1], (queries.kinds != QueryKind.PADDING).sum(1, keepdim=True)
        groups = queries.kinds[:, :0] if denoising is None else denoising.groups
        first = groups.shape[1]  # denoising queries stand in front, and are never pruned
        if denoising is not None:
            queries = Queries.join([denoising.queries, queries])

        found, denoised, pool_rows = [], [], []
        reserved = settings.reserved if self.training else 0
        origins = torch.arange(places, device=pools.device).expand(pools.shape[0], -1)
        for index in range(depth):
            anchors = queries.boxes.detach()
            state = self.layers[index](queries, self.box_position(anchors), _hidden(queries.kinds, groups), memory)
            logits, deltas = self.heads[index % len(self.heads)](state, queries)
            # The loss reaches the previous layer's box too, but no further back.
            predictions = Predictions(logits, refine(queries.boxes, deltas, settings.box_update), queries.kinds)
            found.append(Predictions(*(column[:, first:] for column in predictions)))
            pool_rows.append(origins)
            if denoising is not None:
                denoised.append(Predictions(*(column[:, :first] for column in predictions)))
            if index == depth - 1:
                break
            queries = queries._replace(state=state)
            if settings.iterative_boxes:
                boxes = refine(anchors, deltas, settings.box_update) if deltas.requires_grad else predictions.boxes
                queries = queries._replace(boxes=boxes)
            if budget.score or budget.left_after(index) != budget.left_after(index - 1):
                rows, live = survivors(found[-1], *allowance(found[-1], budget, index, pools, places), reserved)
                origins, queries = origins.gather(1, rows), _go_on(queries, first, rows, live)

        final = found[-1]
        if any(budget.drop[depth - 1 : depth]):
            by_count = Budget(drop=budget.drop)  # `score` saves later layers' work, and there are none
            rows, live = survivors(final, *allowance(final, by_count, depth - 1, pools, places))
            kinds = torch.where(live, take(final.kinds, rows), QueryKind.PADDING)
            final = Predictions(final.logits, final.boxes, torch.zeros_like(final.kinds).scatter(1, rows, kinds))
        return Outputs(found, denoised, None if denoising is None else denoising.targets, None, pool_rows, final, [])


def _go_on(queries: Queries, first: int, rows: Tensor, live: Tensor) -> Queries:
    """The `first` queries, then [B, K] `rows` of the others, as padding unless `live`."""
    in_front = torch.arange(first, device=rows.device).expand(rows.shape[0], -1)
    queries = queries.take(torch.cat([in_front, first + rows], 1))
    live = functional.pad(live, (first, 0), value=True)
    return queries._replace(kinds=torch.where(live, queries.kinds, QueryKind.PADDING))


def _hidden(kinds: Tensor, denoising_groups: Tensor) -> Tensor:
    """[B, Q or 1, Q] what each query may not see: padding, and the labels in denoising groups other than its own."""
    padding = (kinds == QueryKind.PADDING)[:, None]
    if not denoising_groups.shape[1]:
        return padding
    groups = functional.pad(denoising_groups, (0, kinds.shape[1] - denoising_groups.shape[1]), value=-1)
    return padding | (groups[:, None] >= 0) & (groups[:, None] != groups[:, :, None])


class DecoderLayer(nn.Module):
    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        width, self.fusion = settings.width, settings.fusion
        self.self_attention = SelfAttention(width, settings.heads)
        self.self_norm = nn.LayerNorm(width)
        self.cross_attention = _ATTENTIONS[settings.attention](settings)
        self.cross_norm = nn.LayerNorm(width)
        self.feedforward = mlp(width, settings.feedforward, width)
        self.feedforward_norm = nn.LayerNorm(width)
        self.adapt_spatial = zeroed(Linear(width, width)) if settings.fusion == "full" else None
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
    def __init__(self, classes: int, settings: DecoderSettings, queries: QuerySettings) -> None:
        super().__init__()
        width = settings.width
        self.classes = class_head(width, classes)
        self.boxes = mlp(width, width, width, 4, start_at_zero=True)
        self.prior_correction = zeroed(Linear(width, classes + 2)) if queries.use_scores else None
        # A box head that was trained without these priors would push them off their boxes.
        self.prior_boxes = zeroed(Linear(width, 4)) if settings.prior_box_head and queries.use_priors else None

    def forward(self, state: Tensor, queries: Queries) -> tuple[Tensor, Tensor]:
        """Logits [B, Q, C] and box deltas [B, Q, 4]. Untrained, a prior query repeats its prior."""
        with in_float32(state):
            hidden = state = state.float()
            *box_layers, last_box_layer = self.boxes
            for layer in box_layers:
                hidden = layer(hidden)
            logits, deltas = self.classes(state), last_box_layer(hidden)
            is_prior = (queries.kinds == QueryKind.PRIOR)[..., None]
            if self.prior_correction is not None:
                # The gain and the shift serve all classes, so a rare one profits from what the common ones teach.
                correction = self.prior_correction(state)
                gain, shift, by_class = correction[..., :1], correction[..., 1:2], correction[..., 2:]
                corrected = queries.prior_logits * (0.25 * gain).clamp(-4, 1).exp() + shift + by_class
                logits = torch.where(is_prior, corrected, logits)
            if self.prior_boxes is not None:
                deltas = torch.where(is_prior, self.prior_boxes(hidden), deltas)
            return logits, deltas
