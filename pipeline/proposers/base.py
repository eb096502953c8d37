"""What every proposer shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from PIL.Image import Image
from PIL.Image import new as new_image
from torch import Tensor
from torchvision.ops import box_convert, clip_boxes_to_image

from ...cache.priors import Proposals
from ...configs.errors import ModelError
from ...configs.settings import ProposerSettings
from ..batching import Batches
from ..hardware import Hardware

_FLOAT16_MAX = torch.finfo(torch.float16).max
_CLAIMED = 0.2  # a query with this score stands for something


@dataclass(frozen=True)
class Candidates:
    """A model's queries for one image."""

    boxes: Tensor  # [Q, 4] cxcywh, as fractions of the model's input
    scores: Tensor  # [Q, P] a probability for each phrase
    embeddings: Tensor  # [Q, D]
    claims: Tensor  # [Q] the probability of being anything that the model looked for, asked for or not

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def of_batch(cls, *columns: Tensor) -> list[Self]:
        """From columns with the batch in front, on any device."""
        return [cls(*rows) for rows in zip(*(column.float().cpu() for column in columns), strict=True)]


@dataclass(frozen=True)
class Sighting:
    """One look at an image, and how well it served."""

    proposals: Proposals
    zoom: float  # the model's pixels per image pixel, along the axis that it shrank most
    busy_share: float  # of the model's queries


class Proposer(ABC):
    """Finds candidate objects from an image's pixels and some phrases for each class."""

    processor: Any  # transformers' image processor for this model
    pads_to_square = False

    def __init__(self, phrases: Mapping[str, Sequence[str]], settings: ProposerSettings, hardware: Hardware) -> None:
        self.settings, self._device = settings, hardware.device
        self.phrases = [(name, phrase) for name, alternatives in phrases.items() for phrase in alternatives]
        self._class_ids = torch.tensor([index for index, some in enumerate(phrases.values()) for _ in some])
        self._class_count = len(phrases)
        self._batches = Batches(hardware.device, hardware.images_in_batch)

    @abstractmethod
    def candidates(self, pixels: Tensor) -> list[Candidates]:
        """For each of the [B, 3, H, W] preprocessed images, on the CPU."""

    @cached_property
    def input_side(self) -> int:
        """What the model scales a square to."""
        return self._preprocess(new_image("RGB", (64, 64))).shape[-1]

    def _preprocess(self, image: Image) -> Tensor:
        return self.processor(images=image, return_tensors="pt", input_data_format="channels_first")["pixel_values"][0]

    def look(self, images: Sequence[Image]) -> list[Sighting]:
        inputs = list(map(self._preprocess, images))
        found = self._batches.map_images(self.candidates, inputs)
        return [self._sighting(*parts) for parts in zip(found, images, inputs, strict=True)]

    def _sighting(self, found: Candidates, image: Image, pixels: Tensor) -> Sighting:
        if not all(values.isfinite().all() for values in vars(found).values()):
            raise ModelError(f"{self.settings.model} gave NaN or infinity. Try `--set machine.precision=float32`.")
        width, height = (max(image.size),) * 2 if self.pads_to_square else image.size
        boxes = box_convert(found.boxes, "cxcywh", "xyxy") * torch.tensor([width, height] * 2)
        boxes = clip_boxes_to_image(boxes, (image.height, image.width))
        scores = torch.zeros(len(boxes), self._class_count)
        scores.scatter_reduce_(1, self._class_ids.expand_as(found.scores), found.scores, "amax")

        best, rows = scores.amax(1).sort(descending=True, stable=True)
        has_area = (boxes[rows, 2:] > boxes[rows, :2]).all(1)
        rows = rows[(best >= self.settings.threshold) & (best > 0) & has_area][: self.settings.max_priors]
        embeddings = found.embeddings[rows].clamp(-_FLOAT16_MAX, _FLOAT16_MAX).half()
        return Sighting(
            Proposals(boxes[rows].numpy(), scores[rows].numpy(), embeddings.numpy()),
            zoom=min(pixels.shape[2] / width, pixels.shape[1] / height),
            busy_share=(found.claims >= _CLAIMED).sum().item() / max(1, len(found.claims)),
        )
