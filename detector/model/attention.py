"""Dual-stream cross-attention (DAMM Eq. 5), over deformably sampled keys or over all of them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...configs.settings import DecoderSettings
from .layers import Linear, attend, in_float32, sine_encoding, split_heads, zeroed
from .sampling import DeformableAttention, Taps, bilinear_taps, sampled_products
from .tokens import LEVELS, Memory

KEY_WIDTH = 16


class SampledAttention(DeformableAttention):
    """At inference it samples first, so that its cost follows the queries, not the map.

    Training projects first. It has more queries, and a wide sample's gradient costs more than a product does.
    """

    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__(settings.width, settings.heads, settings.points)
        self.streams = DualStream(settings) if settings.dual_stream else None

    def forward(self, semantic: Tensor, spatial: Tensor, boxes: Tensor, memory: Memory) -> Tensor:
        """The queries' two [B, Q, D] halves and their [B, Q, 4] boxes -> [B, Q, D]."""
        steps, logits = self.aim(semantic + spatial)
        offsets = steps / (2 * self.points)  # in boxes, so that the last point starts on the edge
        centres, sides = boxes.permute(2, 0, 1).contiguous()[..., None, None].chunk(2)
        points = torch.addcmul(centres, offsets.movedim(-1, 0).contiguous(), sides)
        taps = bilinear_taps(points, memory.sizes, memory.features.shape[1])
        if self.streams is not None and memory.keys is not None:
            logits = logits + self.streams(semantic, spatial, memory.keys, taps, offsets)

        weights = (taps.weights * logits.softmax(-1)[..., None]).flatten(-2)
        read = self.project_then_sample if self.training else self.sample_then_project
        return self.output(read(memory.features, taps.rows.flatten(-2), weights))


class DualStream(nn.Module):
    """c_q . c_k + p_q . p_k for each sampled point. It starts at zero, where attention is plain deformable."""

    rates: Tensor
    phases: Tensor

    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        self.semantic_query = zeroed(Linear(settings.width, settings.heads * KEY_WIDTH))
        self.spatial_query = zeroed(Linear(settings.width, settings.heads * KEY_WIDTH))
        self.level_keys = nn.Parameter(torch.zeros(LEVELS, 1, KEY_WIDTH))
        # A spatial key holds the sines of x and y at four rates, then their cosines, as sines a quarter turn on.
        rates = math.pi * torch.arange(1, KEY_WIDTH // 4 + 1)
        self.register_buffer("rates", torch.block_diag(rates, rates).T.repeat(2, 1), persistent=False)
        self.register_buffer("phases", math.pi / 2 * (torch.arange(KEY_WIDTH) >= KEY_WIDTH // 2), persistent=False)

    def forward(self, semantic: Tensor, spatial: Tensor, keys: Tensor, taps: Taps, offsets: Tensor) -> Tensor:
        """[B, Q, D] halves, [B, T, KEY_WIDTH] semantic keys and [B, Q, H, S, 2] offsets -> [B, Q, H, S] logits."""
        semantic = self.semantic_query(semantic).float().unflatten(-1, (-1, KEY_WIDTH))
        spatial = self.spatial_query(spatial).float().unflatten(-1, (-1, KEY_WIDTH))
        with in_float32(offsets):
            waves = functional.linear(offsets.detach(), self.rates, self.phases).sin_()
            logits = sampled_products(keys, taps, semantic) + (spatial[..., None, :] * waves).sum(-1)
            by_level = functional.linear(spatial, self.level_keys[:, 0])  # the rest of p_k
            return (logits.unflatten(-1, (LEVELS, -1)) + by_level[..., None]).flatten(-2) / math.sqrt(2 * KEY_WIDTH)


class DenseAttention(nn.Module):
    """Eq. 5 as written. A single stream is DETR's: it adds the two halves, which mixes their products."""

    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        width, self.heads, streams = settings.width, settings.heads, range(1 + settings.dual_stream)
        self.queries = nn.ModuleList(Linear(width, width) for _ in streams)
        self.keys = nn.ModuleList(Linear(width, width, bias=False) for _ in streams)  # a softmax ignores a bias
        self.value = Linear(width, width)
        self.output = Linear(width, width)

    def forward(self, semantic: Tensor, spatial: Tensor, boxes: Tensor, memory: Memory) -> Tensor:
        """The queries' two [B, Q, D] halves and their [B, Q, 4] boxes -> [B, Q, D]."""
        batch, _, width = semantic.shape
        queries = [semantic, spatial + sine_encoding(boxes, width)]
        keys = [memory.features, sine_encoding(memory.anchors, width)[None]]
        if len(self.queries) == 1:
            queries, keys = [queries[0] + queries[1]], [keys[0] + keys[1]]

        def side_by_side(projections: nn.ModuleList, streams: list[Tensor]) -> Tensor:
            """One dot product over the joined streams is the sum of theirs."""
            projected = (project(one).expand(batch, -1, -1) for project, one in zip(projections, streams, strict=True))
            return torch.cat([split_heads(one, self.heads) for one in projected], -1)

        values = split_heads(self.value(memory.features), self.heads)
        return self.output(attend(side_by_side(self.queries, queries), side_by_side(self.keys, keys), values))
