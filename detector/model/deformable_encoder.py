"""Deformable DETR's encoder, which DAMM uses: every token samples all three maps."""

import math

import torch
from torch import Tensor, nn

from ...configs.settings import EncoderSettings
from .layers import Linear, mlp, sine_encoding
from .sampling import DeformableAttention, bilinear_taps
from .tokens import LEVELS, Memory, flatten_maps

_POINTS = 4


class DeformableEncoder(nn.Module):
    def __init__(self, channels: list[int], output_width: int, settings: EncoderSettings) -> None:
        super().__init__()
        width = settings.width
        self.inputs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, width, 1), nn.GroupNorm(math.gcd(32, width // 2), width))
            for count in channels
        )
        self.level_positions = nn.Parameter(torch.randn(LEVELS, width))
        self.layers = nn.ModuleList(DeformableLayer(settings) for _ in range(settings.layers))
        self.output = nn.Identity() if width == output_width else Linear(width, output_width)

    def forward(self, maps: list[Tensor]) -> Memory:
        """From maps [B, C, H, W], finest first."""
        memory = flatten_maps([project(one).float() for project, one in zip(self.inputs, maps, strict=True)])
        levels = [self.level_positions[level].expand(one.shape[2] * one.shape[3], -1) for level, one in enumerate(maps)]
        position = sine_encoding(memory.anchors[:, :2], memory.features.shape[2]) + torch.cat(levels)
        for layer in self.layers:
            memory = memory._replace(features=layer(memory, position))
        return memory._replace(features=self.output(memory.features))


class DeformableLayer(nn.Module):
    def __init__(self, settings: EncoderSettings) -> None:
        super().__init__()
        self.attention = TokenAttention(settings.width, settings.heads, _POINTS)
        self.attention_norm = nn.LayerNorm(settings.width)
        self.feedforward = mlp(settings.width, settings.feedforward, settings.width)
        self.feedforward_norm = nn.LayerNorm(settings.width)

    def forward(self, memory: Memory, position: Tensor) -> Tensor:
        """[B, T, D] the tokens' next features, given their [T, D] positions."""
        tokens = self.attention_norm(memory.features + self.attention(memory, position))
        return self.feedforward_norm(tokens + self.feedforward(tokens))


class TokenAttention(DeformableAttention):
    """Every token is a query here, so it is cheaper to project first."""

    def forward(self, memory: Memory, position: Tensor) -> Tensor:
        steps, logits = self.aim(memory.features + position)  # a step is one cell of the sampled map
        points = memory.anchors[:, None, None, :2] + steps / memory.sizes.repeat_interleave(self.points, 0)
        taps = bilinear_taps(points.movedim(-1, 0).contiguous(), memory.sizes, memory.features.shape[1])
        weights = (taps.weights * logits.softmax(-1)[..., None]).flatten(-2)
        return self.output(self.project_then_sample(memory.features, taps.rows.flatten(-2), weights))
