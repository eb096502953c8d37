"""Box arithmetic on cxcywh fractions."""

import torch
from torch import Tensor
from torchvision.ops import box_convert

MIN_SIDE = 1e-4


def to_xyxy(cxcywh: Tensor) -> Tensor:
    return box_convert(cxcywh, "cxcywh", "xyxy")


def refine(boxes: Tensor, deltas: Tensor, mode: str) -> Tensor:
    """[..., 4] boxes moved by [..., 4] deltas. A zero delta changes nothing.

    `relative` measures a step in the box's own size, so that a small object is as easy to fit as a large one.
    """
    deltas = deltas.float()
    if mode == "logit":
        return (torch.logit(boxes, eps=1e-5) + deltas).sigmoid()
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    growth = (0.5 * deltas[..., 2:]).clamp(-4, 4).exp()
    return torch.cat([centres + 0.25 * deltas[..., :2] * sizes, (sizes * growth).clamp(MIN_SIDE, 2.0)], -1)


def shared_area(first: Tensor, second: Tensor) -> Tensor:
    """The intersection of [..., 4] xyxy boxes, broadcast against each other."""
    width = torch.minimum(first[..., 2], second[..., 2]) - torch.maximum(first[..., 0], second[..., 0])
    height = torch.minimum(first[..., 3], second[..., 3]) - torch.maximum(first[..., 1], second[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of [..., 4] cxcywh boxes, broadcast against each other."""
    shared = shared_area(to_xyxy(first), to_xyxy(second))
    return shared / (first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3] - shared).clamp(min=1e-12)
