"""Scenes padded into tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import box_convert

from ...pipeline.datasets import ANY_CLASS
from ..model.boxes import MIN_SIDE
from ..model.records import PriorBatch, Targets
from .scenes import Scene, pick

_ROW_MULTIPLE = 16  # few distinct shapes keep the kernel caches warm


class Batch(NamedTuple):
    images: Tensor  # [B, 3, H, W] uint8, channels last in memory
    priors: PriorBatch
    targets: Targets

    def to(self, device: torch.device) -> Self:
        priors, targets = ([one.to(device, non_blocking=True) for one in part] for part in (self.priors, self.targets))
        return type(self)(self.images.to(device, non_blocking=True), PriorBatch(*priors), Targets(*targets))

    def part(self, rows: slice) -> Self:
        priors, targets = ([one[rows] for one in record] for record in (self.priors, self.targets))
        return type(self)(self.images[rows], PriorBatch(*priors), Targets(*targets))


def collate(scenes: Sequence[Scene], seeds: Sequence[int] | None = None) -> Batch:
    images = torch.from_numpy(np.stack([np.asarray(scene.image) for scene in scenes])).permute(0, 3, 1, 2)
    size = torch.tensor(scenes[0].image.size * 2)

    def fractions(xyxy: Tensor) -> Tensor:
        return box_convert(xyxy.float() / size, "xyxy", "cxcywh").clamp(min=MIN_SIDE)

    (boxes, scores, embeddings, outlines, extents, qualities, _), valid = _pad([scene.priors for scene in scenes])
    outlines, extents = outlines.float() / size[:2], extents.float() / size
    priors = PriorBatch(fractions(boxes), scores, embeddings, outlines, extents, qualities, valid)

    (boxes, class_ids, _), valid = _pad([pick(scene.labels, scene.labels.is_target) for scene in scenes])
    (areas, area_classes, _), present = _pad([pick(scene.labels, ~scene.labels.is_target) for scene in scenes])
    excused = (area_classes[..., None] == torch.arange(scores.shape[2])) | (area_classes == ANY_CLASS)[..., None]
    ignored = areas.float() / size, excused & present[..., None]
    keys = torch.tensor(range(len(scenes)) if seeds is None else seeds)
    return Batch(images, priors, Targets(fractions(boxes), class_ids, valid, *ignored, keys))


def _pad(records: Sequence[Sequence[NDArray[Any]]]) -> tuple[list[Tensor], Tensor]:
    """Each column as [B, N, ...], and [B, N] which rows are real."""
    counts = torch.tensor([len(record[0]) for record in records])
    rows = max(1, -(-int(counts.max()) // _ROW_MULTIPLE)) * _ROW_MULTIPLE
    columns = []
    for pieces in zip(*records, strict=True):
        padded = np.zeros((len(pieces), rows, *pieces[0].shape[1:]), pieces[0].dtype)
        for target, piece in zip(padded, pieces, strict=True):
            target[: len(piece)] = piece
        columns.append(torch.from_numpy(padded))
    return columns, torch.arange(rows) < counts[:, None]
