"""Means and spreads over seeds, and whether a difference exceeds their noise."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from scipy import stats

from .arms import Claim
from .trials import Entry, Ground, Point, Result

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # the sample's standard one; None for one seed

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self | None:
        """None unless every seed has a value."""
        every = list(values)
        known = [value for value in every if value is not None]
        if not known or len(known) < len(every):
            return None
        return cls(statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None)


@dataclass(frozen=True)
class Noise:
    """The standard deviation of AP between seeds, pooled over the arms that have several."""

    deviation: float
    degrees: int

    @classmethod
    def of(cls, arms: Iterable[Sequence[float]]) -> Self | None:
        several = [aps for aps in arms if len(aps) > 1]
        degrees = sum(len(aps) - 1 for aps in several)
        squares = sum(statistics.variance(aps) * (len(aps) - 1) for aps in several)
        return cls(math.sqrt(squares / degrees), degrees) if degrees else None

    def margin(self, *seeds: float) -> float:
        """The least difference between the means of so many seeds that a two-sided t-test takes for real."""
        quantile = float(stats.t.ppf((1 + CONFIDENCE) / 2, self.degrees))
        return quantile * self.deviation * math.sqrt(sum(1 / count for count in seeds))


@dataclass(frozen=True)
class Difference:
    ap: float
    margin: float | None
    beyond_noise: bool | None  # None until some arm has two seeds


@dataclass(frozen=True)
class Row:
    name: str
    kind: str
    folder: str
    sees: str | None
    claim: Claim | None
    seeds: dict[int, Result]
    ap: Spread | None
    ap_without_priors: Spread | None
    per_class: dict[str, Spread | None]
    steps: Spread | None
    training_seconds: Spread | None
    precompute_seconds: float
    peak_mb: Spread | None
    difference: Difference | None  # from the baseline
    class_differences: dict[str, Difference]  # a common class's AP varies far less between seeds than the mean
    seconds_to_best_rival: Spread | None  # until the curve first shows that rival's final AP, precompute included


@dataclass(frozen=True)
class Summary:
    baseline: str
    best_rival: str | None
    noise: Noise | None
    rows: list[Row]


def summarise(ground: Ground, entries: Sequence[Entry], baseline: str) -> Summary:
    """Of the arms that have a finished seed."""
    finished = [(entry, results) for entry in entries if (results := entry.results())]
    aps = [(entry, [result.final.ap for result in results.values()]) for entry, results in finished]
    rivals = {entry.name: statistics.fmean(values) for entry, values in aps if entry.arm.is_rival}
    noise, differences = _contrast(aps, baseline)
    by_class: dict[str, dict[str, Difference]] = defaultdict(dict)
    for name in ground.dataset.classes:
        class_aps = [
            (entry, [ap for result in results.values() if (ap := result.per_class.get(name)) is not None])
            for entry, results in finished
        ]
        for arm, difference in _contrast(class_aps, baseline)[1].items():
            by_class[arm][name] = difference

    target = max(rivals.values(), default=math.inf)
    rows = [
        _row(ground, entry, results, differences.get(entry.name), by_class[entry.name], target)
        for entry, results in finished
    ]
    return Summary(baseline, max(rivals, key=rivals.__getitem__, default=None), noise, rows)


def _contrast(arms: Sequence[tuple[Entry, list[float]]], baseline: str) -> tuple[Noise | None, dict[str, Difference]]:
    """From each arm's seeds of one figure: their noise, and how each other arm differs from the baseline."""
    means = {entry.name: statistics.fmean(values) for entry, values in arms if values}
    # The priors alone draw nothing at random.
    seeds = {entry.name: math.inf if entry.arm.kind == "priors" else len(values) for entry, values in arms}
    noise, differences = Noise.of({entry.folder: values for entry, values in arms}.values()), {}
    for name in means.keys() - {baseline} if baseline in means else ():
        gain, margin = means[name] - means[baseline], noise and noise.margin(seeds[name], seeds[baseline])
        differences[name] = Difference(gain, margin, None if margin is None else abs(gain) > margin)
    return noise, differences


def _row(
    ground: Ground,
    entry: Entry,
    results: dict[int, Result],
    difference: Difference | None,
    class_differences: dict[str, Difference],
    target: float,
) -> Row:
    splits = ("val",) if entry.arm.kind == "priors" else ("train", "val")
    charge = entry.priors.seconds_for(sum(len(ground.dataset.split(name)) for name in splits)) if entry.priors else 0
    runs = list(results.values())

    def reached(curve: Sequence[Point]) -> float | None:
        return next((charge + point.seconds for point in curve if point.ap >= target), None)

    return Row(
        *(entry.name, entry.arm.kind, str(entry.folder), entry.arm.sees, entry.arm.claim, results),
        ap=Spread.of(run.final.ap for run in runs),
        ap_without_priors=Spread.of(run.final.ap_without_priors for run in runs),
        per_class={name: Spread.of(run.per_class[name] for run in runs) for name in runs[0].per_class},
        steps=Spread.of(run.final.step for run in runs),
        training_seconds=Spread.of(run.final.seconds for run in runs),
        precompute_seconds=charge,
        peak_mb=Spread.of(run.peak_mb for run in runs),
        difference=difference,
        class_differences=class_differences,
        seconds_to_best_rival=Spread.of(reached(run.curve) for run in runs),
    )
