"""The training loss (DAMM Eq. 8): classification, L1 and GIoU, on every layer at once."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from ...configs.settings.training import ClassLoss, TrainSettings
from ..model.boxes import generalized_iou, iou, shared_area, to_xyxy
from ..model.layers import take
from ..model.records import Outputs, Predictions, QueryKind, Targets, TokenPredictions
from .matching import CLASS_COST, GIOU_WEIGHT, L1_WEIGHT

_FOCUS = 1.5
_IGNORED_SHARE = 0.5  # of a query's box, inside an ignored area


def count_targets(targets: Targets) -> Tensor:
    """[2] the objects, and the canvases that have any. Summed over a step's whole batch, they divide its losses."""
    return torch.stack([targets.valid.sum(), targets.valid.any(1).sum()]).float()


def compute_losses(
    outputs: Outputs, assigned: Tensor, targets: Targets, counts: Tensor, settings: TrainSettings
) -> dict[str, Tensor]:
    """Named scalars, already weighted, whose sum is these canvases' share of the loss. `assigned` is `match`'s."""
    (objects, canvases), kind = counts.clamp(min=1).unbind(), settings.class_loss
    layers = Predictions.join([*outputs.layers, *outputs.unaided])
    end = layers.kinds.shape[1]
    classes, boxes = _query_losses(layers, assigned[:, :end], targets, kind)
    losses = {"classes": classes / objects, "boxes": boxes / objects}
    if outputs.denoising_targets is not None:
        sources = outputs.denoising_targets.repeat(1, len(outputs.denoised))
        classes, boxes = _query_losses(Predictions.join(outputs.denoised), sources, targets, kind)
        losses["denoising"] = (classes + boxes) / (canvases * (outputs.denoising_targets.shape[1] // 2))
    if outputs.tokens is not None and settings.encoder_loss == "centres":
        losses["encoder"] = _token_loss(outputs.tokens, targets) / objects
    elif outputs.tokens is not None:
        classes, boxes = _query_losses(outputs.tokens.selected, assigned[:, end:], targets, kind)
        losses["encoder"] = (classes + boxes) / objects
    return losses


def _query_losses(
    predictions: Predictions, assigned: Tensor, targets: Targets, kind: ClassLoss
) -> tuple[Tensor, Tensor]:
    """Summed class and box losses, given [B, Q] each query's target or -1."""
    logits, boxes, kinds = predictions
    matched, rows = assigned >= 0, assigned.clamp(min=0)
    wanted = take(targets.boxes, rows)
    class_ids = torch.where(matched, take(targets.class_ids, rows), -1)
    positive = class_ids[..., None] == torch.arange(logits.shape[2], device=logits.device)

    with torch.no_grad():
        overlaps = torch.where(positive, iou(boxes, wanted)[..., None], 0)
        inside = shared_area(to_xyxy(boxes)[:, :, None], targets.ignored_xyxy[:, None])
        excused = _excused(inside > _IGNORED_SHARE * boxes[..., 2:].prod(-1, keepdim=True), targets)
        background = ~excused & (kinds != QueryKind.PADDING)[..., None]
    return class_loss(logits, positive, background, overlaps, kind), _box_loss(boxes, wanted, matched)


def class_loss(logits: Tensor, positive: Tensor, background: Tensor, overlaps: Tensor, kind: ClassLoss) -> Tensor:
    """The sum over [B, Q, C] logits. `overlaps` is a positive's IoU with its target, and zero elsewhere."""
    if kind == "focal":
        return CLASS_COST * (sigmoid_focal_loss(logits, positive.float()) * (positive | background)).sum()
    # A match should score what its box is worth, so that ranking by score ranks by IoU.
    scores = logits.detach().sigmoid()
    if kind == "varifocal":
        worth, weights = overlaps, torch.where(positive, overlaps, 0.75 * scores**2 * background)
    else:
        worth, weights = overlaps**_FOCUS, torch.where(positive, 1, scores**_FOCUS * background)
    return functional.binary_cross_entropy_with_logits(logits, worth, weights, reduction="sum")


def _token_loss(tokens: TokenPredictions, targets: Targets) -> Tensor:
    """Every token is told whether it holds an object's centre, which teaches selection from the first step."""
    classes = tokens.logits.shape[2]
    wanted = torch.zeros_like(tokens.logits).flatten(1)
    wanted = wanted.scatter_reduce(1, tokens.owners * classes + targets.class_ids, targets.valid.float(), "amax")
    wanted = wanted.view_as(tokens.logits)
    x, y = tokens.centres.T[..., None]
    left, top, right, bottom = targets.ignored_xyxy[:, None].unbind(-1)
    excused = _excused((x > left) & (x < right) & (y > top) & (y < bottom), targets)
    focal = sigmoid_focal_loss(tokens.logits, wanted) * (~excused | (wanted > 0))
    return 2 * focal.sum() + _box_loss(tokens.boxes, targets.boxes, targets.valid)


def _excused(inside: Tensor, targets: Targets) -> Tensor:
    """[B, N, I] which ignored areas hold each row -> [B, N, C] the classes for which it is not background."""
    return inside.float() @ targets.ignored_classes.float() > 0


def _box_loss(boxes: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
    misses = L1_WEIGHT * (boxes - wanted).abs().sum(-1) + GIOU_WEIGHT * (1 - generalized_iou(boxes, wanted))
    return (misses * counted).sum()
