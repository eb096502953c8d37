"""Which detection found which object, by one rule for every dataset: COCO's matching at IoU 0.5, with no cap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...pipeline.datasets.records import Dataset, Split
from .detections import Detections
from .matching import FALSE, IGNORED, Matcher
from .overlaps import overlapping_pairs
from .pooled import Found, Truths, check_detections

_AT_HALF = np.array([0.5])


@dataclass(frozen=True)
class Verdicts:
    """Detections claim objects in order of score, so these hold at every score threshold."""

    found: Found  # [D] the images' detections, in the order given
    outcomes: NDArray[np.int8]  # [D] FALSE, HIT or IGNORED; all IGNORED where there are no labels
    finders: NDArray[np.int64]  # [G] for each of the split's labels, the detection that hit it, or -1
    confusers: NDArray[np.int64]  # [G] the best false detection that took it for another class, or -1


def match_at_half(found: Found, truths: Truths, class_count: int) -> tuple[NDArray[np.int8], NDArray[np.int32]]:
    """[D] outcomes, and the finder of each object among `truths`, or -1. `found` is in order of rank within a class."""
    truths = truths.in_every_class(class_count)
    matcher = Matcher(found, overlapping_pairs(found, truths, class_count, truths.is_area), class_count)
    matches = matcher.match(_AT_HALF, truths.is_object, truths.is_area)
    return matches.outcomes[0], matches.takers[0, truths.is_object]


def judge(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Verdicts:
    """Takes one Detections for each image of the split."""
    found, truths = check_detections(dataset, split, detections), Truths.of(split)
    outcomes, (finders, confusers) = np.full(len(found), IGNORED, np.int8), np.full((2, len(truths)), -1)
    if split.labelled:
        ranked = np.argsort(found.ranks)
        outcomes[ranked], takers = match_at_half(found[ranked], truths, len(dataset.classes))
        finders[truths.is_object] = np.append(ranked, -1)[takers]
        false = ranked[outcomes[ranked] == FALSE]
        confusers[truths.is_object] = np.append(false, -1)[_confusers(found[false], truths[truths.is_object])]
    return Verdicts(found, outcomes, finders, confusers)


def _confusers(false: Found, objects: Truths) -> NDArray[np.int32]:
    """[G] a second matching, in which only different classes go together."""
    blind, none = replace(false, class_ids=np.zeros_like(false.class_ids)), np.zeros(len(objects), bool)
    pairs = overlapping_pairs(blind, replace(objects, class_ids=np.zeros_like(objects.class_ids)), 1, none)
    pairs = pairs[false.class_ids[pairs.found] != objects.class_ids[pairs.truths]]
    return Matcher(blind, pairs, 1).match(_AT_HALF, ~none, none).takers[0]
