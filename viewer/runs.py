"""A finished run, read without its model."""

from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..configs.errors import RunError, refuse_closed
from ..configs.json_depth import load_json
from ..detector.run_files import CURVES, MODEL, PLAN, run_folder_of
from ..detector.traces import StoredTraces

_MOST_POINTS = 400  # in a curve


class _Priors(msgspec.Struct):
    id: str


class Card(msgspec.Struct):
    """As much of a model's card as can be read without torch."""

    settings: dict[str, dict[str, Any]]
    classes: tuple[str, ...]
    dataset_format: str | None = None
    priors: _Priors | None = None


class _Plan(msgspec.Struct):
    card: Card
    steps: int


class Run:
    """From a run's folder, or the model in it. Raises RunError."""

    def __init__(self, source: Path | str) -> None:
        if (folder := run_folder_of(Path(source))) is None:
            refuse_closed(Path(source))
            raise RunError(f"{source} is not a finished run. Give a folder that holds {MODEL} and {PLAN}.")
        self.traces = StoredTraces(folder)
        if not self.traces.modes:
            raise RunError(f"{folder} holds no evaluation of its model. Run `damm eval DATASET --model {folder}`.")
        try:
            plan = msgspec.convert(load_json((folder / PLAN).read_bytes()), _Plan)
        except ValueError:
            raise RunError(f"{folder / PLAN} is damaged, or is not damm's. Restore it.") from None
        self.folder, self.card, self.steps = folder, plan.card, plan.steps

    @cached_property
    def curves(self) -> dict[str, dict[str, list[float]]]:
        """The steps and values of each of TensorBoard's curves. A long one is averaged down."""
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # slow to load

        if not (self.folder / CURVES).is_dir():
            return {}
        events, curves = EventAccumulator(str(self.folder / CURVES), size_guidance={"scalars": 0}).Reload(), {}
        for tag in events.Tags()["scalars"]:
            points = np.array([(event.step, event.value) for event in events.Scalars(tag)]).reshape(-1, 2)
            if len(points := points[np.isfinite(points[:, 1])]):
                means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), _MOST_POINTS))])
                curves[tag] = {"steps": means[:, 0].tolist(), "values": means[:, 1].tolist()}
        return curves
