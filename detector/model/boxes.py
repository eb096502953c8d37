"""Box arithmetic on cxcywh fractions."""

import torch
from torch import Tensor
from torchvision.ops import box_convert

MIN_SIDE = 1e-4
_LEAST_AREA = 1e-12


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
    """The intersection of [..., 4] xyxy boxes with as many axes, broadcast against each other."""
    first, second = coordinates_first(first), coordinates_first(second)
    sides = torch.minimum(first[2:], second[2:]).sub_(torch.maximum(first[:2], second[:2])).relu_()
    return sides[0] * sides[1]


def iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of [..., 4] cxcywh boxes, broadcast against each other."""
    return torch.div(*_shared_and_union(first, second))


def generalized_iou(first: Tensor, second: Tensor) -> Tensor:
    """Likewise. torchvision's loss selects by a mask, which makes the host wait for the device."""
    shared, union = _shared_and_union(first, second)
    first, second = coordinates_first(to_xyxy(first)), coordinates_first(to_xyxy(second))
    sides = torch.maximum(first[2:], second[2:]).sub_(torch.minimum(first[:2], second[:2]))
    return shared / union + union / (sides[0] * sides[1]).clamp_(min=_LEAST_AREA) - 1


def _shared_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    shared = shared_area(to_xyxy(first), to_xyxy(second))
    areas = first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3]
    return shared, areas.sub_(shared).clamp_(min=_LEAST_AREA)


def coordinates_first(boxes: Tensor) -> Tensor:
    """So that broadcasting vectorises."""
    return boxes.movedim(-1, 0).contiguous()
