"""Scores exported files through the script in docs/export.md, beside PyTorch, and times them at batch 1.

Give files that `damm export` wrote from RUN without priors. The timed rows take turns, from pixels to answers.
"""

import contextlib
import io
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import torch
import typer

from damm.configs.settings import MachineSettings
from damm.detector.checkpoint import Model, load_model
from damm.detector.engine import Engine
from damm.detector.export.runtime import OnnxModel
from damm.detector.inference import Batches, as_predictions, decode
from damm.detector.metrics import Detections, score
from damm.pipeline.datasets import Split, open_dataset
from damm.pipeline.hardware import find_hardware

SCRIPT = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs" / "export.md").read_text(), re.S)[0]


def run_script(file: Path, split: Split, cap: int) -> list[Detections]:
    """The script's own text runs on each image. Only its session is kept from one to the next."""
    session, found = OnnxModel.open(file).session, []
    for sample in split:
        names: dict[str, Any] = {}
        with (
            patch("onnxruntime.InferenceSession", return_value=session),
            patch.object(sys, "argv", ["detect.py", str(file), str(sample.path)]),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            exec(SCRIPT, names)
        boxes, scores = names["boxes"] * (names["image"].size * 2), names["scores"]
        rows, class_ids = np.unravel_index(np.argsort(-scores, axis=None)[:cap], scores.shape)
        found.append(Detections(boxes[rows], scores[rows, class_ids], class_ids))
    return found


def run_engine(engine: Engine, model: Model, split: Split) -> list[Detections]:
    answers = (engine(pixels(model, split, index)) for index in range(len(split)))
    return [
        decode(as_predictions(one), [size], model.card.detection_cap)[0]
        for one, size in zip(answers, split.sizes, strict=True)
    ]


def pixels(model: Model, split: Split, index: int) -> torch.Tensor:
    batch = Batches(model.card, split, None, size=1)(index)[1]
    assert batch is not None
    return batch.images


def milliseconds(
    rows: dict[str, Callable[[torch.Tensor], object]], images: torch.Tensor, runs: int
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in rows}
    for _ in range(runs):
        for name, row in rows.items():
            row(images)  # the row before leaves its threads spinning, and its data in the caches
            started = time.perf_counter()
            row(images)
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: statistics.median(values) for name, values in times.items()}


def main(
    dataset: Path,
    run: Path,
    files: list[Path],
    runs: Annotated[int, typer.Option(help="Timed runs; 0 only scores.")] = 15,
    scored: Annotated[bool, typer.Option("--score/--no-score")] = True,
) -> None:
    model = load_model(run)
    opened = open_dataset(dataset, classes=model.card.classes)
    split = opened.split("val")
    processors = (find_hardware(MachineSettings(device="cpu", precision=one)) for one in ("float32", "auto"))
    engines = {f"PyTorch, {one.precision}": Engine(model.network, one) for one in processors}
    if scored:
        found = {name: run_engine(engine, model, split) for name, engine in engines.items()}
        found |= {file.name: run_script(file, split, model.card.detection_cap) for file in files}
        for name, detections in found.items():
            figures = score(opened, split, detections).figures
            print(f"{name:24}", *(f"{key} {figures[key]:6.2f}" for key in ("AP", "AP50", "AP75")), sep="  ")
    rows = engines | {file.name: OnnxModel.open(file).answer for file in files}
    for name, value in (milliseconds(rows, pixels(model, split, 0), runs) if runs else {}).items():
        print(f"{name:24}{value:8.1f} ms")


if __name__ == "__main__":
    typer.run(main)
