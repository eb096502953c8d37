"""Small building blocks."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

BACKGROUND_LOGIT = -math.log(99)  # an untrained head scores 0.01
_LARGE_PRODUCT = 5_000_000  # multiply-adds


def is_cpu_inference(tensor: Tensor) -> bool:
    """In eager mode, where no compiler chooses the kernels and tiles for us."""
    return tensor.device.type == "cpu" and not (torch.is_grad_enabled() or torch.compiler.is_compiling())


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not is_cpu_inference(input) or input.numel() * self.out_features < _LARGE_PRODUCT:
            return super().forward(input)
        # As a convolution it runs in oneDNN rather than MKL, which is twice as fast on AMD's processors.
        pixels = input.reshape(1, 1, -1, self.in_features).permute(0, 3, 1, 2)
        outputs = functional.conv2d(pixels, self.weight[:, :, None, None], self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU, start_at_zero: bool = False) -> nn.Sequential:
    linears = [Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
    if start_at_zero:
        zeroed(linears[-1])
    return nn.Sequential(*(part for linear in linears[:-1] for part in (linear, activation())), linears[-1])


def zeroed(linear: Linear) -> Linear:
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    return linear


def class_head(width: int, classes: int) -> Linear:
    head = Linear(width, classes)
    nn.init.normal_(head.weight, std=0.1 / math.sqrt(width))
    nn.init.constant_(head.bias, BACKGROUND_LOGIT)
    return head


def conv_norm(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, activate: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU() if activate else nn.Identity())


def take(values: Tensor, rows: Tensor) -> Tensor:
    """[B, N, ...] and [B, K] indices -> [B, K, ...]."""
    first_rows = values.shape[1] * torch.arange(rows.shape[0], device=rows.device)[:, None]
    return values.flatten(0, 1).index_select(0, (first_rows + rows).flatten()).unflatten(0, rows.shape)


def in_float32(tensor: Tensor) -> torch.autocast:
    """For heads and coordinates, which 16 bits would round visibly."""
    return torch.autocast(tensor.device.type, enabled=False)


def sine_encoding(fractions: Tensor, width: int) -> Tensor:
    """[..., N] coordinates from 0 to 1 -> [..., width] waves, from one turn across the canvas up to 64."""
    count = math.ceil(width / (2 * fractions.shape[-1]))
    phases = fractions[..., None] * (2 * math.pi * torch.logspace(0, 6, count, base=2, device=fractions.device))
    # Each head's slice gets both waves of every coordinate.
    return torch.cat([phases.sin(), phases.cos()], -2).transpose(-1, -2).flatten(-2)[..., :width]


def split_heads(values: Tensor, heads: int) -> Tensor:
    """[B, N, D] -> [B, H, N, D / H]."""
    return values.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    """Tensors split into heads -> [B, Q, D]."""
    return functional.scaled_dot_product_attention(queries, keys, values, bias).transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    """Positions join the queries and keys, but not the values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (Linear(width, width) for _ in range(4))

    def forward(self, state: Tensor, position: Tensor, bias: Tensor | None = None) -> Tensor:
        """[B, Q, D] state and position, and a [B, H, Q, Q] bias on the logits -> [B, Q, D]."""
        placed = state + position
        projected = self.query(placed), self.key(placed), self.value(state)
        query, key, value = (split_heads(one, self.heads) for one in projected)
        return self.output(attend(query, key, value, bias))
