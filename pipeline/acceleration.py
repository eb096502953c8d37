"""Speeding up a pretrained model without rounding its boxes."""

from collections.abc import MutableMapping
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .hardware import Hardware

_QUERIES_PER_PRODUCT = 256  # keeps the weights in the processor's cache


def lower_precision(module: nn.Module, hardware: Hardware) -> None:
    """Runs this part under autocast, and hands float32 on.

    Only feature extractors get this: a head in bfloat16 would put boxes on a grid of 1/256 of the image.
    """
    fuse_frozen_norms(module)
    module.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
    forward = module.forward

    def lowered(*args: Any, **kwargs: Any) -> Any:
        with hardware.autocast():
            return _to_float32(forward(*args, **kwargs))

    module.forward = lowered


def replace_slow_attention(model: nn.Module) -> None:
    """Gives two of transformers' layers a quicker way to the same result."""
    for module in model.modules():
        match type(module).__name__:
            case "Sam2MultiScaleAttention":  # it takes a softmax over all pairs of tokens, and throws it away
                module.forward = partial(_pooled_attention, module)
            case "MultiScaleDeformableAttention":  # it holds every sample of every map at once
                module.forward = _sampled_attention


def _sampled_attention(
    values: Tensor, _: Any, sizes: list[tuple[int, int]], __: Any, points: Tensor, weights: Tensor, ___: Any
) -> Tensor:
    """[B, T, heads, D] values, [B, Q, heads, maps, P, 2] fractions and their weights -> [B, Q, heads * D]."""
    batch, _, heads, depth = values.shape
    maps = values.float().permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in sizes], 2)
    grids = (2 * points.float() - 1).permute(3, 4, 0, 2, 1, 5).flatten(2, 3).contiguous()  # [maps, P, B * heads, Q, 2]
    weights = weights.permute(3, 4, 0, 2, 1).flatten(2, 3).contiguous()
    total = maps[0].new_zeros(batch * heads, depth, 1, points.shape[1])
    for flat, size, map_grids, map_weights in zip(maps, sizes, grids, weights, strict=True):
        feature_map = flat.unflatten(2, tuple(map(int, size))).contiguous()
        for grid, weight in zip(map_grids, map_weights, strict=True):
            total.addcmul_(
                functional.grid_sample(feature_map, grid[:, None], align_corners=False), weight[:, None, None]
            )
    return total.view(batch, heads * depth, -1).transpose(1, 2).contiguous()


def _pooled_attention(layer: Any, hidden_states: Tensor, **_: Any) -> Tensor:
    """[B, H, W, D] -> [B, h, w, D], smaller where the layer pools its queries."""
    queries, keys, values = layer.qkv(hidden_states).chunk(3, -1)
    if layer.query_stride:
        queries = functional.max_pool2d(queries.permute(0, 3, 1, 2), layer.query_stride).permute(0, 2, 3, 1)
    heads = (one.flatten(1, 2).unflatten(2, (layer.num_attention_heads, -1)) for one in (queries, keys, values))
    return layer.proj(_attend(*(one.transpose(1, 2) for one in heads)).transpose(1, 2).reshape(queries.shape))


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """[B, heads, T, D] each. torch's fused CPU kernel takes three times as long in bfloat16 as plain products do."""
    if queries.device.type != "cpu" or queries.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(queries, keys, values)
    queries, keys, values = queries * queries.shape[-1] ** -0.5, keys.contiguous().mT, values.contiguous()
    return torch.cat([(some @ keys).softmax(-1) @ values for some in queries.split(_QUERIES_PER_PRODUCT, 2)], 2)


def fuse_frozen_norms(module: nn.Module) -> None:
    """The DETR family's frozen norms make two float32 passes over each map. The convolution before can do the job."""
    for (earlier_name, earlier), (name, child) in pairwise([("", nn.Module()), *module.named_children()]):
        if type(child).__name__.endswith("FrozenBatchNorm2d"):
            statistics = child.state_dict()
            norm = nn.BatchNorm2d(len(statistics["weight"]), device=statistics["weight"].device)
            norm.load_state_dict(statistics, strict=False)
            setattr(module, name, norm.eval().requires_grad_(False))
            if type(earlier) is nn.Conv2d:
                setattr(module, earlier_name, nn.utils.fuse_conv_bn_eval(earlier, norm))
                setattr(module, name, nn.Identity())
        else:
            fuse_frozen_norms(child)


def _to_float32(output: Any) -> Any:
    if isinstance(output, Tensor):
        return output.float() if output.is_floating_point() else output
    if isinstance(output, list | tuple):
        return type(output)(map(_to_float32, output))
    if isinstance(output, MutableMapping):
        for key in list(output):
            output[key] = _to_float32(output[key])
    return output
