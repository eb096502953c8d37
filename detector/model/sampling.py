"""Deformable sampling: where to look, and reading the maps there."""

import math
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor, nn
from torch.nn import functional

from .layers import Linear, in_float32, zeroed
from .tokens import LEVELS, first_tokens

_MOST_GATHERED = 2**20  # numbers for each image; more would leave a processor's cache


class Taps(NamedTuple):
    """The four cells around each sampled point."""

    rows: Tensor  # [B, Q, H, S, 4] indices into the batch's B * T tokens
    weights: Tensor  # [B, Q, H, S, 4] bilinear, and zero outside the map


class DeformableAttention(nn.Module):
    """The parameters that the encoder's and the decoder's forms share."""

    def __init__(self, width: int, heads: int, points: int) -> None:
        super().__init__()
        self.heads, self.points = heads, points
        samples = heads * LEVELS * points
        self.offsets = zeroed(Linear(width, 2 * samples))
        self.weights = zeroed(Linear(width, samples))
        self.value = Linear(width, width)
        self.output = Linear(width, width)

        # Each head starts looking in a direction of its own, one step further out with each point.
        angles = torch.arange(heads) * 2 * math.pi / heads
        directions = functional.normalize(torch.stack([angles.cos(), angles.sin()], 1), p=math.inf)
        spokes = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.offsets.bias.data.copy_(spokes.expand(-1, LEVELS, -1, -1).flatten())

    def aim(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """[B, Q, D] -> [B, Q, H, S, 2] offsets in steps, and [B, Q, H, S] logits."""
        logits = self.weights(query).float().unflatten(-1, (self.heads, -1))
        with in_float32(query):
            return self.offsets(query.float()).unflatten(-1, (self.heads, -1, 2)), logits

    def project_then_sample(self, features: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """[B, T, D] features and [B, Q, H, N] taps -> [B, Q, D]. Each head reads its own slice of the values."""
        slices = self.value(features).float().unflatten(2, (self.heads, -1)).flatten(1, 2)
        heads = torch.arange(self.heads, device=rows.device, dtype=torch.int32)[:, None]
        return weighted_rows(slices, rows * self.heads + heads, weights).flatten(2)

    def sample_then_project(self, features: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """The same, at a cost that follows the queries rather than the map."""
        pooled = weighted_rows(features, rows, weights)  # [B, Q, H, D]
        values = pooled.flatten(0, 1).transpose(0, 1) @ self.value.weight.unflatten(0, (self.heads, -1)).mT
        values = values.transpose(0, 1).unflatten(0, rows.shape[:2])  # not einsum, which onnxruntime runs slowly
        # A point outside the map reads zeros, bias included.
        return (values + weights.sum(-1, keepdim=True) * self.value.bias.view(self.heads, -1)).flatten(2)


def bilinear_taps(points: Tensor, sizes: Tensor, tokens: int) -> Taps:
    """`points` [2, B, Q, H, S] are x and y as fractions of the canvas, an equal number for each map in turn.

    The axes of two stay in front until the end, as arithmetic along a short last axis is several times slower.
    """
    _, batch, _, heads, samples = points.shape
    maps = torch.cat([sizes.T, first_tokens(sizes)[None]])[:, None, :, None]
    maps = maps.expand(-1, heads, -1, samples // LEVELS).reshape(3, 1, 1, -1).int()  # widths, heights and starts
    extents = maps[:2].float()
    position = points.flatten(3) * extents - 0.5
    before = position.detach().nan_to_num(0).floor()  # a diverged step must still read inside the table
    beyond = position - before
    cells = torch.stack([before, before + 1])  # [2 neighbours, 2 axes, B, Q, H * S]
    inside = torch.minimum(cells.clamp(min=0), extents - 1)
    x_weights, y_weights = (torch.stack([1 - beyond, beyond]) * (1 - (cells - inside).abs()).relu()).unbind(1)
    columns, lines = inside.int().unbind(1)
    starts = maps[2] + tokens * torch.arange(batch, device=points.device, dtype=torch.int32)[:, None, None]
    corners = (starts + lines * maps[0])[:, None] + columns, y_weights[:, None] * x_weights
    return Taps(*(torch.stack(one.flatten(0, 1).unbind(), -1).unflatten(2, (heads, samples)) for one in corners))


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """[B, T, D] table and [..., N] rows and weights -> their [..., D] sums, without gathering [..., N, D].

    All in float32, as embedding_bag has no bfloat16 gradient for its weights on CUDA.
    """
    if torch.compiler.is_exporting():  # ONNX has embedding_bag only as a loop
        return _gathered_sums(table.flatten(0, 1), rows, weights)
    table, bags, shares = table.flatten(0, 1), rows.flatten(0, -2), weights.flatten(0, -2)
    if table.requires_grad and table.device.type == "cpu" and not torch.compiler.is_compiling():
        sums = functional.embedding_bag(bags, table.detach(), mode="sum", per_sample_weights=shares)
        sums = cast(Tensor, _TableGradient.apply(sums, table, bags, shares))
    else:
        sums = functional.embedding_bag(bags, table, mode="sum", per_sample_weights=shares)
    return sums.view(*rows.shape[:-1], -1)


def sampled_products(table: Tensor, taps: Taps, queries: Tensor) -> Tensor:
    """[B, T, K] table and [B, Q, H, K] queries -> [B, Q, H, S] each query times what its points sample."""
    if not torch.compiler.is_exporting():
        return (weighted_rows(table, *taps) * queries[..., None, :]).sum(-1)
    # One small matrix product for each head, rather than a tiny one for each point.
    products = functional.embedding(taps.rows.flatten(-2), table.flatten(0, 1)) @ queries[..., None]
    return (products.view_as(taps.weights) * taps.weights).sum(-1)


class _TableGradient(torch.autograd.Function):
    """The sums are a sparse matrix times the table. scipy transposes that without the sort that torch needs."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, table: Tensor, bags: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(bags, shares)
        ctx.table_rows = len(table)
        return sums.view_as(sums)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (gradient,), (bags, shares) = gradients, (one.detach().numpy() for one in ctx.saved_tensors)
        starts = np.arange(0, bags.size + 1, bags.shape[1], dtype=bags.dtype)
        matrix = csc_array((shares.ravel(), bags.ravel(), starts), shape=(ctx.table_rows, len(bags)))
        return gradient, torch.from_numpy(matrix @ gradient.numpy()), None, None


def _gathered_sums(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """[B * T, D] table and [B, Q, ..., N] rows and weights. Queries go in pieces, which bounds the memory."""
    step = max(1, _MOST_GATHERED // (math.prod(rows.shape[2:]) * table.shape[1]))
    pieces = zip(rows.split(step, 1), weights.split(step, 1), strict=True)
    return torch.cat(
        [(shares[..., None, :] @ functional.embedding(some, table)).squeeze(-2) for some, shares in pieces], 1
    )
