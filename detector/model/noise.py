"""Random numbers that follow from a canvas's seed, whatever its batch, padding, rank or device."""

import math
from enum import IntEnum

import torch
from torch import Tensor

_LOW_32_BITS = 2**32 - 1
_MULTIPLIERS = 0x21F0AAAD, 0x735A2D97  # below 2^31, so that no product leaves int64


class Stream(IntEnum):
    TARGET_ORDER = 1
    DENOISING = 2
    EMBEDDING_DROPOUT = 3


def uniform(seeds: Tensor, stream: Stream, rows: int, *shape: int) -> Tensor:
    """[B] seeds below 2^32 -> [B, rows, *shape] from 0 up to 1. More rows leave the first ones as they were."""
    keys = _scramble(_scramble(seeds) ^ int(stream))[:, None]
    bits = _scramble(keys ^ _scramble(torch.arange(rows * math.prod(shape), device=seeds.device)))
    return ((bits >> 8).float() / 2**24).unflatten(1, (rows, *shape))


def _scramble(bits: Tensor) -> Tensor:
    """A one-to-one hash of 32 bits."""
    for shift, multiplier in zip((16, 15), _MULTIPLIERS, strict=True):
        bits = (bits ^ (bits >> shift)) * multiplier & _LOW_32_BITS
    return bits ^ (bits >> 15)
