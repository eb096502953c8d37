"""The three maps as one row of tokens."""

from typing import NamedTuple

import torch
from torch import Tensor

STRIDES = (8, 16, 32)
LEVELS = len(STRIDES)
ANCHOR_SIDE = 0.05  # of the canvas, on the finest map; it doubles with each coarser one


class Memory(NamedTuple):
    """The encoded image, its maps flattened and joined."""

    features: Tensor  # [B, T, D] in training at autocast's precision, and otherwise float32
    keys: Tensor | None  # [B, T, KEY_WIDTH] the semantic keys of sampled attention, shared by all layers and heads
    sizes: Tensor  # [LEVELS, 2] each map's width and height
    anchors: Tensor  # [T, 4] each token's default box


def flatten_maps(maps: list[Tensor]) -> Memory:
    """Maps [B, D, H, W], finest first."""
    features = torch.cat([one.flatten(2).transpose(1, 2) for one in maps], 1)
    sizes = [(one.shape[3], one.shape[2]) for one in maps]
    anchors = torch.cat([_anchors(*size, level, features.device) for level, size in enumerate(sizes)])
    # Filled on the device, as a CUDA graph cannot hold a copy from the host.
    sides = [features.new_full((), side, dtype=torch.int64) for size in sizes for side in size]
    return Memory(features, None, torch.stack(sides).view(-1, 2), anchors)


def first_tokens(sizes: Tensor) -> Tensor:
    """[LEVELS, 2] map sizes -> [LEVELS] where each map starts among the tokens."""
    cell_counts = sizes[:, 0] * sizes[:, 1]
    return cell_counts.cumsum(0) - cell_counts


def _anchors(width: int, height: int, level: int, device: torch.device) -> Tensor:
    """[H * W, 4] a cxcywh box on each cell of one map."""
    y, x = torch.meshgrid(
        *((torch.arange(side, device=device) + 0.5) / side for side in (height, width)), indexing="ij"
    )
    sides = torch.full_like(x, ANCHOR_SIDE * 2**level)
    return torch.stack([x, y, sides, sides], -1).flatten(0, 1)
