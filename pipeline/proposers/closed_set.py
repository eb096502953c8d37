"""Detectors with a fixed list of classes: DETR, RT-DETR, D-FINE and their relatives."""

import logging
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from ...configs.errors import SettingsError
from ...configs.settings import ProposerSettings
from ...configs.spelling import find_class, suggest
from ..acceleration import lower_precision
from ..hardware import Hardware
from ..weights import Weights
from .base import Candidates, Proposer
from .phrases import plain

log = logging.getLogger(__name__)


class ClosedSetProposer(Proposer):
    def __init__(
        self, weights: Weights, phrases: Mapping[str, Sequence[str]], settings: ProposerSettings, hardware: Hardware
    ) -> None:
        super().__init__(phrases, settings, hardware)
        self._weights = weights
        self.processor = weights.load_processor(AutoImageProcessor)
        self._model = weights.load_model(AutoModelForObjectDetection).to(self._device)
        for name, part in self._model.base_model.named_children():
            if name in ("backbone", "encoder"):
                lower_precision(part, hardware)
        self._label_count = self._model.config.num_labels
        self._columns = torch.tensor(self._match_labels(), device=self._device)

    def _match_labels(self) -> list[int]:
        """Each phrase's column among the model's labels; the one past the last is all zeros."""
        labels = {plain(label): int(index) for index, label in self._model.config.id2label.items()}
        names = list(labels)

        def find(text: str) -> int | None:
            place = find_class(plain(text), names)
            return None if place is None else labels[names[place]]

        columns, uncovered = [], []
        for name, phrase in self.phrases:
            column = find(phrase)
            if column is None and name.casefold() in map(str.casefold, self.settings.prompts):
                raise SettingsError(f"{self._weights.name} has no class {phrase!r}. {suggest(phrase, labels)}")
            if column is None:
                column = find(name)
            if column is None and name not in uncovered:
                uncovered.append(name)
            columns.append(self._label_count if column is None else column)
        if uncovered:
            log.warning(
                "%s does not know %s. The detector still learns them; to borrow a class that it knows, "
                "add `--prompt %s=NAME`.",
                *(self._weights.name, ", ".join(uncovered), uncovered[0]),
            )
        return columns

    def candidates(self, pixels: Tensor) -> list[Candidates]:
        outputs = self._model(pixel_values=pixels)
        logits, states = outputs.logits, outputs.last_hidden_state
        if states is None or states.ndim != 3 or logits.shape[2] - self._label_count not in (0, 1):
            raise self._weights.unusable("it does not give one embedding and one row of class scores per query")
        has_no_object_column = logits.shape[2] > self._label_count
        scores = logits.softmax(2)[..., :-1] if has_no_object_column else logits.sigmoid()
        wanted = torch.nn.functional.pad(scores, (0, 1))[..., self._columns]
        # YOLOS keeps its patch tokens in front of the queries.
        return Candidates.of_batch(outputs.pred_boxes, wanted, states[:, -logits.shape[1] :], scores.amax(2))
