"""RT-DETR's hybrid encoder: attention within the coarsest map, then convolutions across maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...configs.settings import EncoderSettings
from .layers import SelfAttention, conv_norm, mlp
from .tokens import Memory, flatten_maps


class HybridEncoder(nn.Module):
    def __init__(self, channels: list[int], output_width: int, settings: EncoderSettings) -> None:
        super().__init__()
        width, steps = settings.width, range(len(channels) - 1)
        self.inputs = nn.ModuleList(conv_norm(count, width, activate=False) for count in channels)
        self.attention = MapAttention(settings)
        self.laterals = nn.ModuleList(conv_norm(width, width) for _ in steps)
        self.top_down = nn.ModuleList(FusionBlock(settings) for _ in steps)
        self.downsamples = nn.ModuleList(conv_norm(width, width, kernel=3, stride=2) for _ in steps)
        self.bottom_up = nn.ModuleList(FusionBlock(settings) for _ in steps)
        self.outputs = nn.ModuleList(conv_norm(width, output_width, activate=False) for _ in channels)

    def forward(self, maps: list[Tensor]) -> Memory:
        """From maps [B, C, H, W], finest first (SQ-DETR Eq. 2)."""
        maps = [project(one) for project, one in zip(self.inputs, maps, strict=True)]
        maps[-1] = self.attention(maps[-1])
        for level, lateral, fuse in zip(range(len(maps) - 1, 0, -1), self.laterals, self.top_down, strict=True):
            maps[level] = lateral(maps[level])
            with torch.autocast(maps[level].device.type, enabled=False):  # on CUDA it would widen the map
                enlarged = functional.interpolate(maps[level], scale_factor=2.0)
            maps[level - 1] = fuse(enlarged, maps[level - 1])
        for level, (downsample, fuse) in enumerate(zip(self.downsamples, self.bottom_up, strict=True)):
            maps[level + 1] = fuse(downsample(maps[level]), maps[level + 1])
        return flatten_maps([project(one) for project, one in zip(self.outputs, maps, strict=True)])


class MapAttention(nn.Module):
    def __init__(self, settings: EncoderSettings) -> None:
        super().__init__()
        self.attention = SelfAttention(settings.width, settings.heads)
        self.attention_norm = nn.LayerNorm(settings.width)
        self.feedforward = mlp(settings.width, settings.feedforward, settings.width, activation=nn.GELU)
        self.feedforward_norm = nn.LayerNorm(settings.width)

    def forward(self, feature_map: Tensor) -> Tensor:
        _, depth, height, width = feature_map.shape
        tokens = feature_map.flatten(2).transpose(1, 2)
        tokens = self.attention_norm(tokens + self.attention(tokens, _positions(height, width, depth, tokens.device)))
        tokens = self.feedforward_norm(tokens + self.feedforward(tokens))
        return tokens.unflatten(1, (height, width)).permute(0, 3, 1, 2)


def _positions(height: int, width: int, depth: int, device: torch.device) -> Tensor:
    """[H * W, depth] sines and cosines of each cell's row, then of its column."""
    rates = 10000 ** -(torch.arange(depth // 4, device=device) / (depth // 4))
    cells = torch.meshgrid(torch.arange(height, device=device), torch.arange(width, device=device), indexing="ij")
    return torch.cat([wave(axis.reshape(-1, 1) * rates) for axis in cells for wave in (torch.sin, torch.cos)], 1)


class FusionBlock(nn.Module):
    def __init__(self, settings: EncoderSettings) -> None:
        super().__init__()
        hidden = max(1, int(settings.width * settings.expansion))
        self.deep = conv_norm(2 * settings.width, hidden)
        self.shallow = conv_norm(2 * settings.width, hidden)
        self.blocks = nn.Sequential(*(RepVggBlock(hidden) for _ in range(settings.depth)))
        self.output = nn.Identity() if hidden == settings.width else conv_norm(hidden, settings.width)

    def forward(self, resized: Tensor, resident: Tensor) -> Tensor:
        joined = torch.cat([resized, resident], 1)
        return self.output(self.blocks(self.deep(joined)) + self.shallow(joined))


class RepVggBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide = conv_norm(width, width, kernel=3, activate=False)
        self.pointwise = conv_norm(width, width, activate=False)

    def forward(self, feature_map: Tensor) -> Tensor:
        return functional.silu(self.wide(feature_map) + self.pointwise(feature_map))
