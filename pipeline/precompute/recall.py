"""How the priors are doing so far, so that a bad prompt is caught early. Labels are only compared with here."""

import numpy as np

from ...cache import Proposals
from ..boxes import box_ious
from ..datasets import Dataset
from ..datasets.records import Kind

_MATCHING_IOU = 0.5
_CLASSES_SHOWN = 12


class RecallMeter:
    def __init__(self, dataset: Dataset, threshold: float) -> None:
        self._classes, self._splits, self._threshold = dataset.classes, list(dataset.splits.values()), threshold
        self._starts = np.cumsum([0, *map(len, self._splits)])
        self._objects, self._found, self._priors = np.zeros((3, len(self._classes)), dtype=np.int64)
        self.images = 0

    def add(self, number: int, proposals: Proposals) -> None:
        """`number` counts images through the splits in turn."""
        split = int(self._starts.searchsorted(number, "right")) - 1
        labels = self._splits[split][number - int(self._starts[split])].labels
        labels, reaching = labels[labels.kinds == Kind.OBJECT], proposals.reaching(self._threshold)
        overlaps = box_ious(proposals.boxes[:, None], labels.boxes)
        np.add.at(self._found, labels.class_ids, ((overlaps >= _MATCHING_IOU) & reaching[:, labels.class_ids]).any(0))
        np.add.at(self._objects, labels.class_ids, 1)
        self._priors += reaching.sum(0)
        self.images += 1

    def describe(self) -> str:
        """The worst classes come first."""
        if self._objects.any():
            title, recalls = f"Recall at IoU {_MATCHING_IOU}", self._found / np.maximum(self._objects, 1)
            order = [index for index in np.lexsort((-self._objects, recalls)) if self._objects[index]]
            figures = [f"{self._classes[index]} {recalls[index]:.0%} of {self._objects[index]}" for index in order]
        else:
            title, order = "Priors an image", np.argsort(self._priors, kind="stable")
            figures = [f"{self._classes[index]} {self._priors[index] / max(1, self.images):.1f}" for index in order]
        hidden = len(figures) - _CLASSES_SHOWN
        return f"{title}: {', '.join(figures[:_CLASSES_SHOWN])}" + (f", and {hidden} more" if hidden > 0 else "")
