"""A model's detections on a split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torchvision.ops import box_convert

from ..configs.errors import ImageError
from ..configs.settings import MachineSettings
from ..pipeline.cached_split import CachedSplit
from ..pipeline.datasets import Split
from ..pipeline.hardware import explaining_memory, find_hardware
from ..pipeline.progress import track
from .checkpoint import Model, ModelCard
from .engine import ready_to_answer
from .inputs.batches import Batch, collate
from .inputs.loading import load_ahead
from .inputs.scenes import Shot, compose
from .inputs.uncached import no_priors
from .inputs.views import View
from .metrics import Detections
from .model.boxes import to_xyxy
from .model.records import Answers, Predictions, QueryKind
from .team import Team
from .tracing import Recorder, best_pairs

if TYPE_CHECKING:
    from .export.runtime import OnnxModel

log = logging.getLogger(__name__)

_BATCH_SIZE = {"cpu": 1, "cuda": 8}


@dataclass(frozen=True)
class SplitDetections:
    """One Detections per image. Both come from one pass of the backbone and encoder."""

    with_priors: list[Detections]  # empty if there were no priors to give
    without_priors: list[Detections]  # empty if only the other was asked for


@torch.no_grad()
def detect(
    model: Model | OnnxModel,
    images: CachedSplit | Split,
    machine: MachineSettings | None = None,
    max_detections: int | None = None,
    both_ways: bool = True,
    recorder: Recorder | None = None,
    team: Team | None = None,
) -> SplitDetections:
    """Runs without autocast, whose rounding would make a score depend on the batch.

    Cached images are also decoded without their priors, unless `both_ways` is false. An ONNX file shows nothing of
    its layers, so it leaves `recorder` empty. A `team` shares out the images, and each rank gets all results.
    """
    card, hardware = model.card, find_hardware(machine or MachineSettings())
    cached, split = (images, images.split) if isinstance(images, CachedSplit) else (None, images)
    cached = cached if card.priors else None
    if cached is not None:
        card.require_own_priors(cached.cache.variant)
    if isinstance(model, Model):
        model = Model(card, ready_to_answer(model.network, hardware.device))
    team, cap = team or Team(), max(card.detection_cap, max_detections or 0)
    size = _BATCH_SIZE[hardware.device.type]
    batches = Batches(card, split, cached, min(size, hardware.pass_size or size))
    modes = [False] if cached is None else [True, False] if both_ways else [True]  # whether priors are given
    found, failures = dict[tuple[bool, int], Detections](), list[str]()

    numbers = range(-(-len(split) // batches.size))[team.own :: team.count]
    with load_ahead(batches, numbers, hardware) as loaded, explaining_memory("Or give --device cpu."):
        for indices, batch, unread in track(loaded, f"Detecting in {split.name}", len(numbers)):
            failures += unread
            if batch is None:
                continue
            (pixels, priors, _), memory = batch.to(hardware.device), None
            for with_priors in modes:
                given = priors if with_priors else None
                if isinstance(model, Model):
                    memory = memory or model.network.encode(pixels)
                    outputs = model.network.decode(memory, given)
                    final = outputs.final
                    if recorder:
                        recorder.add(indices, outputs, cap, with_priors)
                else:
                    final = as_predictions(model.answer(pixels, given))
                for index, detections in zip(indices, decode(final, split.sizes[indices], cap), strict=True):
                    found[with_priors, index] = detections

    for theirs, unread in team.collect((found, failures)):
        found |= theirs
        for failure in unread:
            log.warning("%s. Its objects count as missed.", failure.rstrip("."))
    if recorder:
        recorder.pool(team)
    indices, none = range(len(split)), Detections.empty()
    return SplitDetections(
        *([found.get((mode, index), none) for index in indices if mode in modes] for mode in (True, False))
    )


def as_predictions(answers: Answers) -> Predictions:
    """Padding needs no mark here, as its logits already rule it out."""
    kinds = torch.where(answers.prior_rows >= 0, QueryKind.PRIOR, QueryKind.SELECTED)
    return Predictions(answers.logits, box_convert(answers.xyxy, "xyxy", "cxcywh"), kinds)


def decode(predictions: Predictions, sizes: Sequence[Sequence[int]] | np.ndarray, cap: int) -> list[Detections]:
    """Each image's `cap` best pairs of query and class, in the pixels of `sizes` [B, 2] width and height."""
    (scores, rows, class_ids), corners = best_pairs(predictions, cap), to_xyxy(predictions.boxes).clamp(0, 1).cpu()
    decoded = []
    for image, size in enumerate(sizes):
        detections = Detections(corners[image].numpy()[rows[image]] * np.tile(size, 2), scores[image], class_ids[image])
        decoded.append(detections[detections.scores > 0])
    return decoded


@dataclass(frozen=True)
class Batches:
    card: ModelCard
    split: Split
    cached: CachedSplit | None
    size: int

    def __call__(self, number: int) -> tuple[list[int], Batch | None, list[str]]:
        """The readable images' indices, their batch, and why the others could not be read."""
        indices, scenes, failures = [], [], []
        for index in range(number * self.size, min((number + 1) * self.size, len(self.split))):
            sample = self.split[index]
            try:
                image = sample.load()
            except ImageError as error:
                failures.append(str(error))
                continue
            priors = (
                self.cached.priors(index)
                if self.cached
                else no_priors(len(self.card.classes), self.card.embedding_width)
            )
            shot = Shot(image, priors, sample.labels[:0], View.whole(image.size, self.card.canvas))
            indices.append(index)
            scenes.append(compose([shot], self.card.canvas, self.card.settings.queries))
        return indices, collate(scenes) if scenes else None, failures
