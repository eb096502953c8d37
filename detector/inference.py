"""A model's detections on a split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..configs.errors import ImageError
from ..configs.settings import MachineSettings
from ..pipeline.cached_split import CachedSplit
from ..pipeline.datasets import Split
from ..pipeline.hardware import find_hardware
from ..pipeline.progress import track
from .checkpoint import Model, ModelCard
from .inputs.batches import Batch, collate
from .inputs.loading import load_ahead
from .inputs.scenes import Shot, compose
from .inputs.uncached import no_priors
from .inputs.views import View
from .metrics import Detections
from .model.boxes import to_xyxy
from .model.records import Predictions, QueryKind

log = logging.getLogger(__name__)

_FEWEST_DETECTIONS = 500  # fills the highest cap of any benchmark
_BATCH_SIZE = {"cpu": 1, "cuda": 8}


@dataclass(frozen=True)
class SplitDetections:
    """One Detections per image. Both come from one pass of the backbone and encoder."""

    with_priors: list[Detections]  # empty if there were no priors to give
    without_priors: list[Detections]  # empty if only the other was asked for


@torch.no_grad()
def detect(
    model: Model,
    images: CachedSplit | Split,
    machine: MachineSettings | None = None,
    max_detections: int | None = None,
    both_ways: bool = True,
) -> SplitDetections:
    """Runs without autocast, whose rounding would make a score depend on the batch.

    Cached images are also decoded without their priors, unless `both_ways` is false.
    """
    card, hardware = model.card, find_hardware(machine or MachineSettings())
    cached, split = (images, images.split) if isinstance(images, CachedSplit) else (None, images)
    if cached is not None:
        card.require_own_priors(cached.cache.variant)
    network = model.network.to(hardware.device, memory_format=torch.channels_last).eval()  # pyright: ignore
    batches = _Batches(card, split, cached, _BATCH_SIZE[hardware.device.type])
    wanted = cached is not None, cached is None or both_ways
    found = SplitDetections(*([Detections.empty()] * len(split) if one else [] for one in wanted))
    cap = max(_FEWEST_DETECTIONS, card.settings.queries.selected_count, max_detections or 0)

    numbers = range(-(-len(split) // batches.size))
    with load_ahead(batches, numbers, hardware) as loaded:
        for indices, batch, failures in track(loaded, f"Detecting in {split.name}", len(numbers)):
            for failure in failures:
                log.warning("%s. Its objects count as missed.", failure.rstrip("."))
            if batch is None:
                continue
            pixels, priors, _ = batch.to(hardware.device)
            memory = network.encode(pixels)
            for given, results in ((priors, found.with_priors), (None, found.without_priors)):
                if results:
                    decoded = decode(network.decode(memory, given).final, split.sizes[indices], cap)
                    for index, detections in zip(indices, decoded, strict=True):
                        results[index] = detections
    return found


def decode(predictions: Predictions, sizes: Sequence[Sequence[int]] | np.ndarray, cap: int) -> list[Detections]:
    """Each image's `cap` best pairs of query and class, in the pixels of `sizes` [B, 2] width and height."""
    logits, boxes, kinds = predictions
    best = logits.masked_fill((kinds == QueryKind.PADDING)[..., None], -torch.inf).flatten(1)
    best = best.topk(min(cap, best.shape[1]), dim=1)
    # float64 keeps confident scores apart, which a float32 sigmoid would round together.
    scores, pairs, corners = best.values.cpu().double().sigmoid(), best.indices.cpu(), to_xyxy(boxes).clamp(0, 1).cpu()
    decoded = []
    for image, size in enumerate(sizes):
        rows, class_ids = np.divmod(pairs[image].numpy(), logits.shape[2])
        detections = Detections(corners[image].numpy()[rows] * np.tile(size, 2), scores[image].numpy(), class_ids)
        decoded.append(detections[detections.scores > 0])
    return decoded


@dataclass(frozen=True)
class _Batches:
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
