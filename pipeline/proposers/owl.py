"""OWL-ViT and OWLv2: one candidate per image patch, scored against text embeddings."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from ...configs.errors import SettingsError
from ...configs.settings import ProposerSettings
from ..acceleration import lower_precision
from ..hardware import Hardware
from ..weights import Weights
from .base import Candidates, Proposer


class OwlProposer(Proposer):
    def __init__(
        self, weights: Weights, phrases: Mapping[str, Sequence[str]], settings: ProposerSettings, hardware: Hardware
    ) -> None:
        super().__init__(phrases, settings, hardware)
        processor = weights.load_processor(AutoProcessor)
        self.processor = processor.image_processor
        self._model = weights.load_model(AutoModelForZeroShotObjectDetection).to(self._device)
        self.pads_to_square = weights.model_type == "owlv2"
        towers = getattr(self._model, weights.model_type)
        lower_precision(towers.vision_model, hardware)

        texts = [f"a photo of a {phrase}" for _, phrase in self.phrases]
        tokens = processor.tokenizer(texts, padding=True, return_tensors="pt").to(self._device)
        limit = self._model.config.text_config.max_position_embeddings
        for (name, _), length in zip(self.phrases, tokens["attention_mask"].sum(1).tolist(), strict=True):
            if length > limit:
                raise SettingsError(f"The phrase for {name!r} is too long for {weights.name}. Shorten it: --prompt.")
        with torch.inference_mode():
            pooled = towers.text_model(tokens["input_ids"], attention_mask=tokens["attention_mask"]).pooler_output
            self._text_embeddings = towers.text_projection(pooled)[None]  # [1, P, D], the same for every image

    def candidates(self, pixels: Tensor) -> list[Candidates]:
        feature_map = self._model.image_embedder(pixels)[0]  # [B, H, W, D]
        patches = feature_map.flatten(1, 2)
        logits, embeddings = self._model.class_predictor(patches, self._text_embeddings.expand(len(pixels), -1, -1))
        boxes, scores = self._model.box_predictor(patches, feature_map), logits.sigmoid()
        return Candidates.of_batch(boxes, scores, embeddings, scores.amax(2))
