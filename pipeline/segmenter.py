"""SAM and SAM 2, with each box's mask decoded in a window around it.

The mask decoder's cost follows the tokens that it is given, so a small object is decoded from a small
crop of the image embedding. Prompts and positional encodings keep their whole-image coordinates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from ..configs.errors import ModelError
from ..configs.settings import SegmenterSettings
from .acceleration import lower_precision, replace_slow_attention
from .batching import Batches
from .hardware import Hardware
from .polygons import MaskWindow
from .weights import Weights

_CELLS_PER_TOKEN = 4  # the decoder's masks are four times finer than its tokens
_BLOCKS_IN_TINY = 12
_TOKENS_PER_PASS = {"cpu": 4096, "cuda": 131072}  # bounds memory, at about 9 KiB a token


@dataclass(frozen=True)
class Embeddings:
    maps: list[Tensor]  # [B, H, W, D] each, finest first; the last has one column per token
    scales: NDArray[np.float64]  # [B, 2] the model's pixels per image pixel, in x and y
    sizes: list[tuple[int, int]]  # each image's width and height


class Segmenter:
    def __init__(self, weights: Weights, settings: SegmenterSettings, hardware: Hardware) -> None:
        from transformers import AutoImageProcessor, Sam2Model, SamModel

        if weights.model_type not in ("sam", "sam2", "sam2_video"):
            raise weights.unusable(f"it is a {weights.model_type} model, not SAM or SAM 2")
        self._name, self._hardware = weights.name, hardware
        self._is_sam2 = weights.model_type != "sam"
        if settings.size and not self._is_sam2:
            raise weights.unusable("only SAM 2 can change its input size, so leave segmenter.size unset")
        self._processor = weights.load_processor(AutoImageProcessor)
        self._model = weights.load_model(Sam2Model if self._is_sam2 else SamModel).to(hardware.device)
        self._min_window = settings.min_window or _smallest_good_window(self._model.config)
        if settings.size:
            _resize_input(self._model, self._processor, settings.size)
        replace_slow_attention(self._model)
        lower_precision(self._model.vision_encoder, hardware)
        self._positions = self._as_rows(self._model.get_image_wide_positional_embeddings())
        self._grid = self._positions.shape[1]
        self._token_side = self._model.prompt_encoder.input_image_size / self._grid
        self._encoding = Batches(hardware.device, hardware.images_in_batch)
        self._decoding = Batches(hardware.device, _TOKENS_PER_PASS[hardware.device.type])

    def embed(self, images: Sequence[Image]) -> Embeddings:
        inputs = [self._processor(images=image, return_tensors="pt") for image in images]
        pixels = [one["pixel_values"][0] for one in inputs]
        # SAM 2 stretches the image over its input; SAM keeps the proportions and pads.
        filled = [pixels[0].shape[1:] if self._is_sam2 else one["reshaped_input_sizes"][0].tolist() for one in inputs]
        maps = [torch.stack(level) for level in zip(*self._encoding.map_images(self._encode, pixels), strict=True)]
        sizes = [image.size for image in images]
        return Embeddings(maps, np.array(filled)[:, ::-1] / sizes, sizes)

    def _encode(self, pixels: Tensor) -> list[tuple[Tensor, ...]]:
        maps = self._model.get_image_embeddings(pixels)
        return list(zip(*map(self._as_rows, maps if self._is_sam2 else [maps]), strict=True))

    def _as_rows(self, maps: Tensor) -> Tensor:
        """[B, D, H, W] -> [B, H, W, D], in the decoder's dtype."""
        return maps.permute(0, 2, 3, 1).to(self._hardware.dtype).contiguous()

    def masks(
        self, embeddings: Embeddings, boxes: NDArray[np.float32], owners: NDArray[np.int64]
    ) -> Iterator[dict[int, MaskWindow]]:
        """Masks by row, a pass at a time, for `boxes` [N, 4] xyxy pixels in the embedded images `owners` [N]."""
        prompts = boxes * np.tile(embeddings.scales[owners], 2)
        sides, corners = place_windows(prompts / self._token_side, self._grid, self._min_window)
        cells = self._token_side / _CELLS_PER_TOKEN / embeddings.scales[owners]

        def decode(rows: NDArray[np.int64], side: int, part: slice) -> dict[int, MaskWindow]:
            rows = rows[part]
            logits, qualities = self._decode(embeddings, prompts[rows], owners[rows], corners[rows], side)
            origins = corners[rows] * _CELLS_PER_TOKEN * cells[rows]
            return {
                row: MaskWindow(logits[at], origins[at], cells[row], embeddings.sizes[owners[row]], qualities[at])
                for at, row in enumerate(rows.tolist())
            }

        for side in np.unique(sides).tolist():
            rows = np.flatnonzero(sides == side)
            yield from self._decoding.run(partial(decode, rows, side), len(rows), cost=side**2)

    def _decode(
        self,
        embeddings: Embeddings,
        prompts: NDArray[np.float64],
        owners: NDArray[np.int64],
        corners: NDArray[np.int64],
        side: int,
    ) -> tuple[NDArray[np.float32], list[float]]:
        """Mask logits [N, 4 * side, 4 * side] and predicted IoUs [N]."""
        device = self._hardware.device
        images, places = torch.from_numpy(owners).to(device), torch.from_numpy(corners).to(device)
        boxes = torch.tensor(prompts[:, None], dtype=torch.float32, device=device)
        sparse, dense = self._model.prompt_encoder(None, None, boxes, None)
        *fine_maps, tokens = (self._crop(one, images, places, side) for one in embeddings.maps)
        with self._hardware.autocast():
            logits, qualities, *_ = self._model.mask_decoder(
                image_embeddings=tokens,
                image_positional_embeddings=self._crop(self._positions, torch.zeros_like(images), places, side),
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=dense[:1, :, :1, :1].to(tokens.dtype),  # the same at every position
                multimask_output=False,
                **({"high_resolution_features": fine_maps} if self._is_sam2 else {}),
            )
        logits, qualities = logits[:, 0, 0].float(), qualities.flatten().float()
        if not (logits.sum() + qualities.sum()).isfinite():
            raise ModelError(f"{self._name} gave NaN or infinity. Try `--set machine.precision=float32`.")
        return logits.cpu().numpy(), qualities.clamp(0, 1).tolist()

    def _crop(self, maps: Tensor, images: Tensor, corners: Tensor, side: int) -> Tensor:
        """[N, D, S, S] windows of [B, H, W, D] maps, from `images` [N] and with `corners` [N, 2] in tokens."""
        length = maps.shape[1]
        step = length // self._grid
        x, y = (corners.T[..., None] * step + torch.arange(side * step, device=maps.device)).unbind()
        rows = (images[:, None, None] * length + y[:, :, None]) * length + x[:, None]
        return torch.nn.functional.embedding(rows, maps.flatten(0, 2)).permute(0, 3, 1, 2)


def _smallest_good_window(config: Any) -> int:
    """SAM 2.1 tiny loses nothing in a window of 8 tokens, whereas large loses 0.09 of IoU there and nothing in 32."""
    backbone = getattr(config.vision_config, "backbone_config", None)
    return 8 if backbone is not None and sum(backbone.blocks_per_stage) <= _BLOCKS_IN_TINY else 32


def _resize_input(model: Any, processor: Any, size: int) -> None:
    """SAM 2 interpolates its position embedding, so only the sizes that it noted from its config stand in the way."""
    prompts, own = model.prompt_encoder, model.prompt_encoder.input_image_size
    model.backbone_feature_sizes = [[side * size // own for side in one] for one in model.backbone_feature_sizes]
    prompts.image_embedding_size, prompts.input_image_size = tuple(model.backbone_feature_sizes[-1]), size
    processor.size = type(processor.size)(height=size, width=size)


def place_windows(boxes: NDArray[np.float64], grid: int, smallest: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For [N, 4] xyxy boxes in tokens: each square window's side [N] and top left corner [N, 2]."""
    needed = 1.5 * (boxes[:, 2:] - boxes[:, :2]).max(1) + 3
    sides = np.minimum(grid, np.maximum(smallest, 2 ** np.ceil(np.log2(needed)))).astype(np.int64)
    corners = np.round((boxes[:, :2] + boxes[:, 2:] - sides[:, None]) / 2).astype(np.int64)
    return sides, corners.clip(0, grid - sides[:, None])
