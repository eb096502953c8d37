"""A trained model, ready to be called on images."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any, get_args, overload

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ...cache import Priors, Proposals
from ...configs.errors import ImageError, SettingsError
from ...configs.settings import MAX_QUERIES, MachineSettings, ProposerSettings, TilingSettings
from ...configs.settings.machine import Precision
from ...configs.spelling import suggest
from ...pipeline.datasets import Labels, load_image
from ...pipeline.datasets.images import upright_rgb
from ...pipeline.hardware import explaining_memory, find_hardware
from ...pipeline.tiling import merge, place_tiles
from ..checkpoint import Model
from ..engine import Answering, Engine
from ..inputs.batches import collate
from ..inputs.scenes import Shot, compose
from ..inputs.views import View
from ..loading import open_model
from .costs import Costs
from .prior_source import PriorSource
from .results import Found, Prediction

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]

_NO_LABELS = Labels.of(np.zeros((0, 4)), [], [])
_EDGE = 0.03  # of a tile; a box that a seam cut is refined like any other, and may end this far from it
_MERGING = ProposerSettings(threshold=0.01, max_priors=MAX_QUERIES)


class Detector:
    """`Detector(run)(image)` gives an image's detections. The options are those of `damm predict`."""

    def __init__(
        self,
        model: Path | str,
        *,
        priors: str = "auto",
        cache: Path | str | None = None,
        threshold: float | None = None,
        tiles: bool = False,
        budget: str | None = None,
        device: str = "auto",
        precision: str = "float32",
        compile: bool = False,
        proposer: str | None = None,
        segmenter: str | None = None,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise SettingsError(f"--threshold is {threshold}, but a score lies between 0 and 1.")
        if precision not in (precisions := get_args(Precision)):
            raise SettingsError(f"--precision cannot be {precision!r}. {suggest(precision, precisions)}")
        path, machine, self.costs = Path(model), MachineSettings(device=device), Costs()
        self.hardware, self.threshold, self._tiles = find_hardware(machine), threshold, tiles
        with self.costs.timing("loading"):
            self._model, self._compile = open_model(path, budget, machine), compile
            if not isinstance(self._model, Model) and (compile or precision != "float32"):
                raise SettingsError(f"{path} runs as it was exported. Leave out --precision and --compile.")
            self.card, self._engines = self._model.card, dict[torch.dtype, Answering]()
            self._dtype = find_hardware(machine.model_copy(update={"precision": precision})).dtype
            self._engine(self._dtype)
            self.category_ids = self.card.category_ids  # what output files call each class
            beside_run = (path if path.is_dir() else path.parent).resolve().parent / "cache"
            models = {"proposer": proposer, "segmenter": segmenter}
            self.priors = PriorSource(self.card, priors, Path(cache or beside_run), models, machine, self.costs)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def images_at_once(self) -> int:
        """As many as keep the device busy with live priors."""
        return max(self.hardware.images_in_batch, self.hardware.batches_at_once)

    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...]) -> list[Prediction]: ...
    @overload
    def __call__(self, images: Picture) -> Prediction: ...
    def __call__(self, images: Any) -> Prediction | list[Prediction]:
        """For a path, a PIL image or an [H, W, 3] uint8 RGB array; or for a list of them, or a [B, H, W, 3] array."""
        if not isinstance(images, list | tuple) and getattr(images, "ndim", 0) != 4:
            return self([images])[0]
        predictions, step = [], self.images_at_once
        for start in range(0, len(images), step):
            pixels, paths = zip(*map(_read, images[start : start + step]), strict=True)
            predictions += map(self.objects, self.find(pixels, self.priors(pixels, paths)))
        return predictions

    def objects(self, found: Found) -> Prediction:
        own = self.card.display_thresholds(with_priors=self.priors.mode != "none")
        thresholds = own if self.threshold is None else self.threshold
        return found.objects(self.classes, np.array(thresholds))

    def find(self, images: Sequence[Image.Image], priors: Sequence[Priors], roughly: bool = False) -> list[Found]:
        """`roughly` takes the fastest precision, whichever was asked for."""
        with self.costs.timing("detector"):
            answer = self._engine(self.hardware.dtype if roughly else self._dtype)
            views = [View.whole(image.size, self.card.canvas) for image in images]
            found = self._look(answer, images, priors, views)
            return list(map(self._with_tiles, repeat(answer), images, found)) if self._tiles else found

    def _engine(self, dtype: torch.dtype) -> Answering:
        if not isinstance(self._model, Model):
            return self._model.answer
        if dtype not in self._engines:
            self._engines[dtype] = Engine(self._model.network, replace(self.hardware, dtype=dtype), self._compile)
        return self._engines[dtype]

    def _with_tiles(self, answer: Answering, image: Image.Image, whole: Found) -> Found:
        canvas = np.array(self.card.canvas)
        if (image.size <= canvas).all():
            return whole
        tiles = place_tiles(image.size, int(np.sqrt(canvas.prod())), TilingSettings())
        scales = canvas / (tiles[:, 2:] - tiles[:, :2])
        views = [
            View(scale, -tile[:2] * scale, np.array([0, 0, *canvas])) for tile, scale in zip(tiles, scales, strict=True)
        ]
        looks = [whole, *self._look(answer, [image] * len(tiles), [whole.priors] * len(tiles), views)]
        # A query's prior travels through the merge in the place of an embedding.
        proposals = [Proposals(one.boxes, one.scores, one.prior_rows[:, None]) for one in looks]  # pyright: ignore
        in_tiles = [one.moved(-tile[:2]) for one, tile in zip(proposals[1:], tiles, strict=True)]
        merged = merge(proposals[0], in_tiles, tiles, _MERGING, _EDGE)
        return replace(
            whole, boxes=merged.boxes.astype(float), scores=merged.scores, prior_rows=merged.embeddings[:, 0]
        )

    @torch.inference_mode()
    def _look(
        self, answer: Answering, images: Sequence[Image.Image], priors: Sequence[Priors], views: Sequence[View]
    ) -> list[Found]:
        shots = list(map(Shot, images, priors, repeat(_NO_LABELS), views))
        canvas, found, step = np.array(self.card.canvas), [], self.hardware.images_in_batch
        for some in (shots[start : start + step] for start in range(0, len(shots), step)):
            scenes = [compose([shot], self.card.canvas, self.card.settings.queries) for shot in some]
            pixels, given, _ = collate(scenes).to(self.hardware.device)
            with explaining_memory("Or give --device cpu."):
                corners, logits, slots = (
                    one.cpu() for one in answer(pixels, None if self.priors.mode == "none" else given)
                )
            for index, (shot, scene) in enumerate(zip(some, scenes, strict=True)):
                live = logits[index].isfinite().any(1)
                points = (corners[index, live].numpy().reshape(-1, 2) * canvas - shot.view.shift) / shot.view.scale
                boxes, scores = points.clip(0, shot.image.size).reshape(-1, 4), logits[index, live].double().sigmoid()
                prior_rows = np.append(scene.priors.rows, -1)[slots[index, live].numpy()]
                found.append(Found(boxes, scores.numpy(), prior_rows, shot.priors, shot.image.size))
        return found


def _read(picture: Picture) -> tuple[Image.Image, Path | None]:
    if isinstance(picture, str | os.PathLike):
        return load_image(picture), Path(picture)
    if isinstance(picture, Image.Image):
        return upright_rgb(picture), None
    pixels = np.asarray(picture)
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (3,), (4,)) or pixels.ndim < 2 or not pixels.size:
        raise ImageError(f"An array must be uint8 RGB of shape [H, W, 3], and this is {pixels.dtype} {pixels.shape}.")
    return upright_rgb(Image.fromarray(pixels)), None
