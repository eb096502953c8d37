"""Times detectors that learned without labels beside their proposer, from a decoded image to boxes, in turns."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from plain_recipe import PlainRecipe

from damm.configs.loading import load_settings
from damm.detector.prediction import Detector
from damm.pipeline.datasets import open_dataset
from damm.pipeline.hardware import Hardware
from damm.pipeline.prior_maker import PriorMaker


def main(dataset: Path, models: list[Path], proposer: str = "facebook/detr-resnet-50", images: int = 20) -> None:
    rows = {str(model): Detector(model) for model in models}
    classes = next(iter(rows.values())).classes
    maker = PriorMaker(classes, load_settings("boxes", overrides={"proposer.model": proposer, "tiling.mode": "never"}))
    plain = PlainRecipe(proposer, load_settings().segmenter.model, Hardware(maker.hardware.device, torch.float32))
    rows |= {
        "the proposer, as transformers documents it": partial(plain.detect, classes=classes),
        f"the proposer, as damm runs it in {maker.hardware.precision}": lambda image: maker([image]),
    }
    seconds: dict[str, list[float]] = {name: [] for name in rows}
    for sample in open_dataset(dataset, classes=classes, limit=images + 2).split("val"):
        image = sample.load()
        for name, run in rows.items():
            started = time.perf_counter()
            run(image)
            seconds[name].append(time.perf_counter() - started)
    medians = {name: np.median(times[2:]) for name, times in seconds.items()}  # the first two warm the kernels up
    for name, median in medians.items():
        ratios = ", ".join(f"{other / median:.1f}x" for other in list(medians.values())[-2:])
        print(f"{name:50} {1000 * median:5.0f} ms  {ratios}")


if __name__ == "__main__":
    typer.run(main)
