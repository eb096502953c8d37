"""Hungarian matching of queries to targets."""

from itertools import accumulate, pairwise

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from ...configs.settings import TrainSettings
from ..model.boxes import coordinates_first, generalized_iou
from ..model.records import Outputs, Predictions, QueryKind, Targets

CLASS_COST, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0
_WORST_COST = 1e6
_PADDING_COST = 10 * _WORST_COST


def contestants(outputs: Outputs, settings: TrainSettings) -> list[Predictions]:
    """The groups of queries that are each matched alone: the decoder's layers, then perhaps the encoder's picks."""
    layers = [*outputs.layers, *outputs.unaided]
    if outputs.tokens is not None and settings.encoder_loss == "matched":
        return [*layers, outputs.tokens.selected]
    return layers


@torch.no_grad()
def matching_costs(groups: list[Predictions], targets: Targets) -> Tensor:
    """[B, M, Q] focal, L1 and GIoU costs, with the groups side by side. They are infinite for a padded target."""
    logits, boxes, kinds = Predictions.join(groups)
    scores = logits.sigmoid()
    focal = 0.25 * (1 - scores) ** 2 * functional.softplus(-logits) - 0.75 * scores**2 * functional.softplus(logits)
    by_class = focal.mT.gather(1, targets.class_ids[..., None].expand(-1, -1, logits.shape[1]))
    wanted, boxes = targets.boxes[:, :, None], boxes[:, None]
    distance = (coordinates_first(wanted) - coordinates_first(boxes)).abs_().sum(0)
    costs = CLASS_COST * by_class + L1_WEIGHT * distance - GIOU_WEIGHT * generalized_iou(wanted, boxes)
    costs = costs.nan_to_num_(_WORST_COST, _WORST_COST, _WORST_COST)
    costs = costs.masked_fill_((kinds == QueryKind.PADDING)[:, None], _PADDING_COST)
    return costs.masked_fill_(~targets.valid[..., None], torch.inf)


def match(costs: Tensor, groups: list[Predictions]) -> Tensor:
    """[B, Q] the target of each query, or -1. This is the one place where a training step waits for the device."""
    on_host, spans = costs.cpu().numpy(), [*pairwise(accumulate((one.kinds.shape[1] for one in groups), initial=0))]
    assigned = np.full((len(on_host), spans[-1][1]), -1)
    for image_costs, image_assigned in zip(on_host, assigned, strict=True):
        real = image_costs[np.isfinite(image_costs[:, 0])]
        for start, end in spans if len(real) else ():
            live = start + np.flatnonzero(real[0, start:end] < _PADDING_COST)
            rows, columns = linear_sum_assignment(real[:, live])
            image_assigned[live[columns]] = rows
    return torch.from_numpy(assigned).to(costs.device, non_blocking=True)
