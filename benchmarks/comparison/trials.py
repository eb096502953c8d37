"""An arm made concrete, one seed of it, and what that leaves in its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from damm.configs.settings import Section, Settings
from damm.detector.metrics import Scores
from damm.pipeline.datasets import Dataset
from damm.pipeline.hardware import find_devices
from damm.pipeline.weights import Weights

from .arms import Arm
from .priors import PriorSource

RESULT, STATE = "result.json", "state.pt"


class Point(Section):
    step: int
    seconds: float  # in training steps alone
    ap: float
    ap_without_priors: float | None


class Result(Section):
    figures: dict[str, float | None]
    per_class: dict[str, float | None]
    curve: tuple[Point, ...]  # its last point is the final model's
    peak_mb: float | None = None
    code: tuple[str, ...] = ()  # each version of the detector's source that it ran under

    @classmethod
    def of(cls, scores: Scores, without: Scores | None, step: int, seconds: float, earlier: list[Point]) -> Self:
        alone = without and (without.figures["AP"] or 0)
        last = Point(step=step, seconds=seconds, ap=scores.figures["AP"] or 0, ap_without_priors=alone)
        return cls(figures=dict(scores.figures), per_class=scores.per_class, curve=(*earlier, last))

    @property
    def final(self) -> Point:
        return self.curve[-1]


@dataclass(frozen=True)
class Ground:
    """What all the arms of a comparison share."""

    dataset: Dataset  # with the protocol to score by
    data_digest: str
    max_detections: int | None
    threads: int
    points: int  # on a curve, the final model's included
    out: Path


@dataclass(frozen=True)
class Entry:
    name: str
    arm: Arm
    settings: Settings
    priors: PriorSource | None
    weights: Weights | None  # that a fine-tuned rival starts from
    definition: dict[str, Any]  # everything that decides its results, but for the seed
    folder: Path
    seeds: int

    def results(self) -> dict[int, Result]:
        """Of every seed that is finished, whether or not it was asked for this time."""
        paths = {int(path.parent.name.removeprefix("seed-")): path for path in self.folder.glob(f"seed-*/{RESULT}")}
        return {seed: Result.model_validate_json(paths[seed].read_bytes()) for seed in sorted(paths)}


@dataclass(frozen=True)
class Trial:
    ground: Ground
    entry: Entry
    seed: int

    @property
    def folder(self) -> Path:
        return self.entry.folder / f"seed-{self.seed}"

    def settings(self, **changes: Any) -> Settings:
        """With this seed, and with `changes` to the `train` section."""
        settings = self.entry.settings
        settings = settings.on(find_devices(settings.machine)[0])  # a rival has one device too
        return settings.model_copy(update={"train": settings.train.model_copy(update={"seed": self.seed} | changes)})
