"""The one greedy matcher behind every protocol."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .overlaps import Pairs, group_keys
from .pooled import Found, places_within, run_starts

FALSE, HIT, IGNORED = 0, 1, 2


@dataclass(frozen=True)
class Matches:
    outcomes: NDArray[np.int8]  # [T, D] FALSE, HIT or IGNORED, at each threshold
    recalled: NDArray[np.bool_]  # [T, G] the labels that gave a HIT
    takers: NDArray[np.int32]  # [T, G] the last detection to take each label, or -1


class Matcher:
    """Each detection in turn, in row order, takes the free label that it overlaps most; a tie goes to the later label.

    Only detections of one image and class compete, so the nth contenders of all such groups move in one step.
    """

    def __init__(self, found: Found, pairs: Pairs, class_count: int) -> None:
        self._detection_count = len(found)
        contenders, contender_of_pair = np.unique(pairs.found, return_inverse=True)
        turns = places_within(group_keys(found, class_count)[contenders], contenders)[contender_of_pair]
        by_preference = np.lexsort((pairs.truths, pairs.overlaps, turns * len(found) + pairs.found))
        self._pairs: Pairs = pairs[by_preference]
        self._turn_bounds = [*run_starts(turns[by_preference]), len(turns)]

    def match(
        self,
        thresholds: NDArray[np.float64],
        wanted: NDArray[np.bool_],
        reusable: NDArray[np.bool_],
        taking_part: NDArray[np.bool_] | None = None,
    ) -> Matches:
        """Match at each of the `thresholds` [T].

        A label that is not `wanted` [G] is a last resort, and makes its detection IGNORED. A `reusable` [G] label
        serves any number of detections. Detections that are not `taking_part` [D] are IGNORED.
        """
        outcomes = np.full((len(thresholds), self._detection_count), FALSE, np.int8)
        taken = np.zeros((len(thresholds), len(wanted)), bool)
        takers = np.full(taken.shape, -1, np.int32)
        for start, stop in pairwise(self._turn_bounds):
            rows, labels = self._pairs.found[start:stop], self._pairs.truths[start:stop]
            count = len(rows)
            free = (self._pairs.overlaps[start:stop] >= thresholds[:, None]) & ~taken[:, labels]  # [T, pairs]
            if taking_part is not None:
                free &= taking_part[rows]
            appeal = np.arange(1, count + 1) + count * wanted[labels]
            best = np.maximum.reduceat(free * appeal, run_starts(rows), axis=1)  # [T, contenders], 0 for none
            levels, contenders = np.nonzero(best)
            chosen = (best[levels, contenders] - 1) % count
            outcomes[levels, rows[chosen]] = np.where(wanted[labels[chosen]], HIT, IGNORED)
            taken[levels, labels[chosen]] = ~reusable[labels[chosen]]
            takers[levels, labels[chosen]] = rows[chosen]
        if taking_part is not None:
            excuse_false(outcomes, ~taking_part)
        return Matches(outcomes, taken & wanted, takers)


def excuse_false(outcomes: NDArray[np.int8], excused: NDArray[np.bool_]) -> None:
    """In `outcomes` [T, D], turn FALSE into IGNORED for the `excused` [D] detections."""
    outcomes += ((outcomes == FALSE) & excused) * np.int8(IGNORED - FALSE)
