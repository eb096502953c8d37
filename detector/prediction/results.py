"""What the detector found in an image: query by query, and as detections."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cache import Priors
from ...cache.priors import Ring, box_ring
from ...configs.errors import DammError
from ..duplicates import distinct
from ..metrics import Detections


@dataclass(frozen=True)
class Prediction:
    """One image's detections, best first, in the pixels of the upright image."""

    boxes: NDArray[np.float64]  # [N, 4] xyxy
    scores: NDArray[np.float64]  # [N]
    class_ids: NDArray[np.int64]  # [N] index into the model's classes
    class_names: list[str]
    polygons: list[list[Ring]]  # each one's [V, 2] rings; none unless it came from a prior with a polygon
    size: tuple[int, int]  # the image's width and height

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        indices = np.arange(len(self))[rows]
        names, polygons = [self.class_names[one] for one in indices], [self.polygons[one] for one in indices]
        return type(self)(self.boxes[rows], self.scores[rows], self.class_ids[rows], names, polygons, self.size)

    @property
    def detections(self) -> Detections:
        return Detections(self.boxes, self.scores, self.class_ids)

    def to_supervision(self, masks: bool = False) -> Any:
        """`supervision.Detections`. Its `masks` are the filled polygons, or else the boxes, at the image's size."""
        try:
            import supervision
        except ImportError:
            raise DammError("This needs the supervision package. Run `pip install supervision`.") from None
        return supervision.Detections(
            xyxy=self.boxes.astype(np.float32),
            mask=self._masks() if masks else None,
            confidence=self.scores.astype(np.float32),
            class_id=self.class_ids,
            data={"class_name": np.array(self.class_names, dtype=str)},
        )

    def _masks(self) -> NDArray[np.bool_]:
        masks = np.zeros((len(self), *self.size[::-1]), np.uint8)
        for mask, box, rings in zip(masks, self.boxes, self.polygons, strict=True):
            # OpenCV counts from pixel centres, here in sixteenths.
            for ring in rings or [box_ring(box)]:
                cv2.fillPoly(mask, [((ring - 0.5) * 16).round().astype(np.int32)], 1, shift=4)
        return masks.view(bool)


@dataclass(frozen=True)
class Found:
    """Every query that reached the last layer."""

    boxes: NDArray[np.float64]  # [Q, 4] xyxy pixels
    scores: NDArray[np.float64]  # [Q, C]
    prior_rows: NDArray[np.int64]  # [Q] the row of `priors` that each began as, or -1
    priors: Priors
    size: tuple[int, int]

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(self.boxes[rows], self.scores[rows], self.prior_rows[rows], self.priors, self.size)

    def best_pairs(self, classes: tuple[str, ...], cap: int) -> Prediction:
        """What evaluation scores: the `cap` best pairs of query and class, however low."""
        best = np.argsort(-self.scores, axis=None, kind="stable")[:cap]
        return self._prediction(*np.divmod(best, len(classes)), classes)

    def objects(self, classes: tuple[str, ...], thresholds: NDArray[np.float64]) -> Prediction:
        """What people are shown: each object once, as the best class that reaches its threshold in [C]."""
        passing = np.where(self.scores >= thresholds, self.scores, -1)
        best = passing.max(1)
        rows = np.argsort(-best, kind="stable")[: np.count_nonzero(best >= 0)]
        rows = rows[distinct(self.boxes[rows], passing[rows].argmax(1))]
        return self._prediction(rows, passing[rows].argmax(1), classes)

    def _prediction(
        self, rows: NDArray[np.int64], class_ids: NDArray[np.int64], classes: tuple[str, ...]
    ) -> Prediction:
        outlines = [*self.priors.polygons.outlines(), []]  # so that -1 finds none
        names, polygons = [classes[index] for index in class_ids], [outlines[row] for row in self.prior_rows[rows]]
        return Prediction(self.boxes[rows], self.scores[rows, class_ids], class_ids, names, polygons, self.size)
