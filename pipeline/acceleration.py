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
    _fuse_frozen_norms(module)
    module.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
    forward = module.forward

    def lowered(*args: Any, **kwargs: Any) -> Any:
        with hardware.autocast():
            return _to_float32(forward(*args, **kwargs))

    module.forward = lowered


def drop_unused_attention_weights(model: nn.Module) -> None:
    """transformers' SAM 2 encoder takes a softmax over all pairs of tokens, and then throws it away."""
    for module in model.modules():
        if type(module).__name__ == "Sam2MultiScaleAttention":
            module.forward = partial(_pooled_attention, module)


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


def _fuse_frozen_norms(module: nn.Module) -> None:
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
            _fuse_frozen_norms(child)


def _to_float32(output: Any) -> Any:
    if isinstance(output, Tensor):
        return output.float() if output.is_floating_point() else output
    if isinstance(output, list | tuple):
        return type(output)(map(_to_float32, output))
    if isinstance(output, MutableMapping):
        for key in list(output):
            output[key] = _to_float32(output[key])
    return output
