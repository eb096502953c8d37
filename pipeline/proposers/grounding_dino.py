"""Grounding DINO and MM-Grounding-DINO: queries scored against the tokens of one prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL.Image import Image, Resampling
from torch import Tensor
from torchvision.ops import box_convert, box_iou, nms
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from ...configs.errors import SettingsError
from ...configs.settings import ProposerSettings
from ..acceleration import lower_precision, replace_slow_attention
from ..hardware import Hardware
from ..weights import Weights
from .base import Candidates, Proposer

_FILTER = Resampling.BILINEAR
_THINNEST_INPUT = 64  # pixels; a thinner one has fewer cells than the model has queries
_SAME_OBJECT_IOU = 0.9


@dataclass(frozen=True)
class Prompt:
    """One pass's text: `[CLS] phrase . phrase . [SEP]`."""

    token_ids: Tensor  # [T]
    phrase_weights: Tensor  # [T, P] takes the mean over each phrase's own tokens


class GroundingDinoProposer(Proposer):
    def __init__(
        self, weights: Weights, phrases: Mapping[str, Sequence[str]], settings: ProposerSettings, hardware: Hardware
    ) -> None:
        super().__init__(phrases, settings, hardware)
        processor = weights.load_processor(AutoProcessor)
        self.processor = processor.image_processor
        self.processor.do_resize = False  # it rounds sizes, and pixels, otherwise than the original code
        self._model = weights.load_model(AutoModelForZeroShotObjectDetection).to(self._device)
        replace_slow_attention(self._model)
        lower_precision(self._model.model.backbone, hardware)
        for layer in self._model.model.encoder.layers:
            # Not the fusion's logits: it subtracts one maximum from them all, which bfloat16 would swamp.
            fusion = layer.fusion_layer.attn
            for part in (layer.deformable_layer, fusion.values_vision_proj, fusion.out_vision_proj):
                lower_precision(part, hardware)
        self._prompts = build_prompts(self.phrases, processor.tokenizer, self._model.config.max_text_len)

    def _preprocess(self, image: Image) -> Tensor:
        size = input_size(image.size, self.processor.size["shortest_edge"], self.processor.size["longest_edge"])
        return super()._preprocess(image.resize(size, _FILTER))

    def candidates(self, pixels: Tensor) -> list[Candidates]:
        passes = []
        for prompt in self._prompts:
            token_ids = prompt.token_ids.to(self._device).expand(len(pixels), -1)
            outputs = self._model(pixel_values=pixels, input_ids=token_ids)
            scores = outputs.logits[..., : len(prompt.token_ids)].sigmoid() @ prompt.phrase_weights.to(self._device)
            passes.append(Candidates.of_batch(outputs.pred_boxes, scores, outputs.last_hidden_state, scores.amax(2)))
        return passes[0] if len(passes) == 1 else [_merge(image) for image in zip(*passes, strict=True)]


def input_size(size: tuple[int, int], shortest: int, longest: int) -> tuple[int, int]:
    """Width and height as the original code chooses them: the short side is rounded, and the long one follows it."""
    short, long = sorted(size)
    new_short = round(longest * short / long) if long / short * shortest > longest else shortest
    sides = (new_short, new_short * long // short) if new_short >= _THINNEST_INPUT else (_THINNEST_INPUT, longest)
    return sides if size[0] < size[1] else (sides[1], sides[0])


def build_prompts(phrases: Sequence[tuple[str, str]], tokenizer: Any, max_tokens: int) -> list[Prompt]:
    """As few prompts as hold every pair of class and phrase. Equal phrases share their tokens."""
    columns_of: dict[tuple[int, ...], list[int]] = {}
    for column, (name, phrase) in enumerate(phrases):
        tokens = tuple(tokenizer(phrase, add_special_tokens=False)["input_ids"])
        if not 0 < len(tokens) <= max_tokens - 3 or tokenizer.unk_token_id in tokens:
            raise SettingsError(
                f"The proposer cannot read the phrase for class {name!r}. Give a few English words with "
                f"`--prompt '{name}=PHRASE'`."
            )
        columns_of.setdefault(tokens, []).append(column)

    groups: list[list[tuple[int, ...]]] = [[]]
    for tokens in columns_of:
        if 2 + sum(len(phrase) + 1 for phrase in [*groups[-1], tokens]) > max_tokens:
            groups.append([])
        groups[-1].append(tokens)

    prompts = []
    for group in groups:
        token_ids, phrase_weights = [tokenizer.cls_token_id], torch.zeros(max_tokens, len(phrases))
        for tokens in group:
            phrase_weights[len(token_ids) : len(token_ids) + len(tokens), columns_of[tokens]] = 1 / len(tokens)
            token_ids += [*tokens, tokenizer.convert_tokens_to_ids(".")]
        token_ids.append(tokenizer.sep_token_id)
        prompts.append(Prompt(torch.tensor(token_ids), phrase_weights[: len(token_ids)]))
    return prompts


def _merge(passes: Sequence[Candidates]) -> Candidates:
    """Each pass picks its own queries, so an object's scores are joined by its box."""
    found = Candidates(*map(torch.cat, zip(*(vars(one).values() for one in passes), strict=True)))
    if not found.boxes.isfinite().all():
        return found  # for the caller to refuse
    xyxy = box_convert(found.boxes, "cxcywh", "xyxy")
    leaders = nms(xyxy, found.claims, _SAME_OBJECT_IOU)
    leader_of = torch.cat([box_iou(some, xyxy[leaders]).argmax(1) for some in xyxy.split(len(passes[0].boxes))])
    scores = found.scores[leaders].scatter_reduce(0, leader_of[:, None].expand_as(found.scores), found.scores, "amax")
    return replace(found[leaders], scores=scores)
