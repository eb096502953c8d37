"""Layer-wise query selection (SQ-DETR Eq. 4 and 5), by a fixed schedule or by each image's scores."""

import math

import torch
from torch import Tensor

from .records import Predictions, QueryKind

_ROW_MULTIPLE = 8  # few distinct shapes keep the kernel caches warm


def survivors(
    predictions: Predictions, allowed: Tensor, places: int, reserved: float = 0, least_score: float = 0
) -> tuple[Tensor, Tensor]:
    """The rows [B, K] of the queries that go on, best first, and [B, K] whether each is live rather than padding.

    An image keeps its best `allowed` [B, 1] queries, in at most `places` rows, and of those only the ones that
    reach `least_score`; its best always stays. `reserved` is the share of survivors that cannot be priors.
    """
    logits, _, kinds = predictions
    # Logits rank as sigmoid scores do. A softmax, as in the paper, would be constant with one class.
    scores = logits.detach().amax(-1).masked_fill(kinds == QueryKind.PADDING, -math.inf)
    if reserved:
        # Priors start out confident, and would otherwise keep every other query from the later layers.
        is_other = (kinds != QueryKind.PRIOR) & (kinds != QueryKind.PADDING)
        ranks = scores.masked_fill(~is_other, -math.inf).argsort(dim=1, descending=True).argsort(dim=1)
        scores = scores.masked_fill(is_other & (ranks < allowed * reserved), math.inf)
    if least_score:
        allowed = torch.minimum(allowed, (scores.sigmoid() >= least_score).sum(1, keepdim=True))
        if not torch.compiler.is_compiling():  # a graph masks the same queries, but keeps its shapes
            places = min(places, _ROW_MULTIPLE * math.ceil(int(allowed.max()) / _ROW_MULTIPLE))
    best = scores.topk(min(max(places, 1), scores.shape[1]), dim=1)
    within_budget = torch.arange(best.indices.shape[1], device=scores.device) < allowed.clamp(min=1)
    return best.indices, within_budget & (best.values != -math.inf)
