"""The score above which a detection is worth showing."""

from collections.abc import Sequence

import numpy as np

from ...pipeline.datasets.records import Dataset, Split
from .curves import Curve, class_slices
from .detections import Detections
from .matching import HIT
from .pooled import pool_split
from .verdicts import match_at_half

FEWEST_OBJECTS = 10  # to tune a threshold on
UNTUNED_THRESHOLD = 0.5


def _best_threshold(outcomes: np.ndarray, scores: np.ndarray, objects: int) -> float | None:
    """`outcomes` [D] and `scores` [D] are in order of falling score."""
    thresholds = scores[outcomes == HIT]
    if objects < FEWEST_OBJECTS or not len(thresholds):
        return None
    # A threshold admits all of a tie, so within one the hits must come last.
    curve = Curve.of(outcomes[np.lexsort((outcomes == HIT, -scores))], objects)
    return float(thresholds[curve.f1_scores().argmax()])


def display_thresholds(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> list[float]:
    """For each class, the threshold (keep `score >= threshold`) with the best F1 at IoU 0.5.

    A class with under 10 objects or no hit gets the threshold that is best for all classes together, or else 0.5.
    """
    pool = pool_split(dataset, split, detections).scored_only()
    class_count = len(pool.classes)
    found, truths = pool.found.by_class_and_rank(), pool.truths
    outcomes, _ = match_at_half(found, truths, class_count)
    counts = np.bincount(truths.class_ids[truths.is_object], minlength=class_count)

    by_rank = np.argsort(found.ranks)
    shared = _best_threshold(outcomes[by_rank], found.scores[by_rank], int(counts.sum()))
    fallback = UNTUNED_THRESHOLD if shared is None else shared
    tuned = {
        name: threshold
        for name, rows, count in zip(pool.classes, class_slices(found.class_ids, class_count), counts, strict=True)
        if (threshold := _best_threshold(outcomes[rows], found.scores[rows], int(count))) is not None
    }
    return [tuned.get(name, fallback) for name in dataset.classes]
