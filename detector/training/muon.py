"""Muon (Jordan et al., 2024): momentum whose every direction gets about the same step.

torch's takes no kernels, works on one matrix at a time, and needs bfloat16, which some processors only emulate.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_ADAM_SIZE = 0.2  # the root mean square of an AdamW update, so that one rate means the same to both


class Muon(torch.optim.Optimizer):
    """For matrices and channels-last kernels. Those of one shape are a group, and are worked on as one stack."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        groups = defaultdict(list)
        for weight in weights:
            groups[_as_matrix(weight).shape].append(weight)
        super().__init__([{"params": group} for group in groups.values()], {"weight_decay": weight_decay})
        self._dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def descend(self, rate: float, clipping: Tensor, is_bad: Tensor) -> None:
        """Gradients are divided by `clipping`. If `is_bad`, nothing changes; neither is read from the device."""
        step = rate * ~is_bad
        for group in self.param_groups:
            weights = [_as_matrix(one) for one in group["params"]]
            gradients = (torch.zeros_like(one) if one.grad is None else one.grad for one in group["params"])
            gradients = torch.stack([_as_matrix(one) for one in gradients]) / clipping  # [N, rows, columns]
            state = self.state[group["params"][0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            gradients = torch.where(is_bad, state["momentum"], gradients)
            ahead = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM)

            size = _ADAM_SIZE * math.sqrt(max(ahead.shape[1:]))
            updates = torch.stack(weights).mul_(group["weight_decay"]).add_(_even_out(ahead, self._dtype), alpha=size)
            torch._foreach_sub_(weights, updates.mul_(step).unbind())  # pyright: ignore


def _as_matrix(weight: Tensor) -> Tensor:
    """A view with a row for each output."""
    return weight.movedim(1, -1).view(len(weight), -1)


def _even_out(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """[N, rows, columns] with their singular values brought near 1, by a Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:  # the products are of the shorter side
        return _even_out(matrices.mT, dtype).mT
    first, third, fifth = _QUINTIC
    matrices = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=third, alpha=fifth), matrices, beta=first)
    return matrices
