"""Contrastive denoising: in training, queries made from jittered labels, to be restored or rejected."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from .boxes import MIN_SIDE, to_xyxy
from .layers import take
from .noise import Stream, uniform
from .queries import Queries
from .records import QueryKind, Targets

_WRONG_CLASS_CHANCE = 0.25


class Denoising(NamedTuple):
    queries: Queries  # [B, 2 * pairs] the near copies, then the far ones
    groups: Tensor  # [B, 2 * pairs] a group holds each target at most once, and sees no other group
    targets: Tensor  # [B, 2 * pairs] the target to restore, or -1 for one to reject


class DenoisingQueries(nn.Module):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.class_embedding = nn.Embedding(classes, width)

    def forward(self, targets: Targets, pairs: int) -> Denoising:
        """Deals an image's targets, in random order, over a fixed number of places, so that shapes stay steady."""
        device, classes = targets.boxes.device, self.class_embedding.num_embeddings
        counts = targets.valid.sum(1, keepdim=True)
        order = uniform(targets.seeds, Stream.TARGET_ORDER, targets.valid.shape[1])
        shuffled = (order + ~targets.valid).argsort(dim=1, stable=True)
        draws = uniform(targets.seeds, Stream.DENOISING, 2 * pairs, 10)
        places = torch.arange(pairs, device=device).repeat(2)
        sources, groups = shuffled.gather(1, places % counts.clamp(min=1)), places // counts.clamp(min=1)
        far = torch.arange(2 * pairs, device=device) >= pairs

        # Each edge moves by up to half the box's side for a near copy, and by half to all of it for a far one.
        boxes = take(targets.boxes, sources)
        signs = torch.where(draws[..., :4] < 0.5, -1, 1)
        shifts = signs * (draws[..., 4:8] + far[:, None]) * boxes[..., 2:].repeat(1, 1, 2) / 2
        boxes = box_convert((to_xyxy(boxes) + shifts).clamp(0, 1), "xyxy", "cxcywh").abs().clamp(min=MIN_SIDE)

        is_wrong = draws[..., 8] < _WRONG_CLASS_CHANCE
        class_ids = torch.where(is_wrong, (draws[..., 9] * classes).long() % classes, take(targets.class_ids, sources))

        queries = Queries.without_prior(self.class_embedding(class_ids), boxes, QueryKind.DENOISING, classes)
        queries = queries._replace(kinds=torch.where(counts > 0, queries.kinds, QueryKind.PADDING))
        return Denoising(queries, groups, torch.where(far | (counts == 0), -1, sources))
