"""Layer-wise query selection (SQ-DETR Eq. 4 and 5), by a fixed schedule or by each image's scores."""

import math

import torch
from torch import Tensor

from ...configs.settings.budget import Budget
from .records import Predictions, QueryKind

_ROW_MULTIPLE = 8  # few distinct shapes keep the kernel caches warm


def allowance(predictions: Predictions, budget: Budget, layer: int, pools: Tensor, places: int) -> tuple[Tensor, int]:
    """[B, 1] how many queries each image keeps after `layer`, and how many rows that takes.

    An image's allowance follows its own first pool, `pools` [B, 1], however large its batch-mates' are.
    `places` is the padded size of that pool.
    """
    share, dropped = budget.left_after(layer)
    allowed, rows = (pools.float() * share).round() - dropped, math.ceil(places * share) - dropped
    if budget.score:
        confident = (_best_logits(predictions).sigmoid() >= budget.score).sum(1, keepdim=True)
        allowed = torch.minimum(allowed, torch.maximum(confident, (pools.float() * budget.floor).round()))
        if not torch.compiler.is_compiling():  # a graph masks the same queries, but keeps its shapes
            rows = min(rows, _ROW_MULTIPLE * math.ceil(int(allowed.max()) / _ROW_MULTIPLE))
    return allowed, rows


def survivors(predictions: Predictions, allowed: Tensor, places: int, reserved: float = 0) -> tuple[Tensor, Tensor]:
    """The rows [B, K] of the queries that go on, best first, and [B, K] whether each is live rather than padding.

    An image keeps its best `allowed` [B, 1] queries, and at least one, in at most `places` rows.
    `reserved` is the share of survivors that cannot be priors.
    """
    scores, kinds = _best_logits(predictions), predictions.kinds
    if reserved:
        # Priors start out confident, and would otherwise keep every other query from the later layers.
        is_other = (kinds != QueryKind.PRIOR) & (kinds != QueryKind.PADDING)
        ranks = scores.masked_fill(~is_other, -math.inf).argsort(dim=1, descending=True).argsort(dim=1)
        scores = scores.masked_fill(is_other & (ranks < allowed * reserved), math.inf)
    best = scores.topk(min(max(places, 1), scores.shape[1]), dim=1)
    within_budget = torch.arange(best.indices.shape[1], device=scores.device) < allowed.clamp(min=1)
    return best.indices, within_budget & (best.values != -math.inf)


def _best_logits(predictions: Predictions) -> Tensor:
    """[B, Q], which rank as sigmoid scores do. A softmax, as in the paper, would be constant with one class."""
    return predictions.logits.detach().amax(-1).masked_fill(predictions.kinds == QueryKind.PADDING, -math.inf)
