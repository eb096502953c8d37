"""Times loading and a training step on this machine, and predicts from them how far more devices would help.

A ring exchange moves twice the gradients through each link, less one rank's share, after the backward pass.
"""

import statistics
import time
from pathlib import Path
from typing import Annotated

import typer

from damm.cache import PriorCache
from damm.cli import options
from damm.cli.inputs import read_settings
from damm.detector.inputs.uncached import UncachedSplit
from damm.detector.labelling import without_prior_inputs
from damm.detector.profiling import clock
from damm.detector.team import Team
from damm.detector.training.plan import Request, make_plan, start_training
from damm.pipeline.cached_split import CachedSplit
from damm.pipeline.datasets import open_dataset

LINKS = {"NVLink": 200, "400 Gb/s": 45, "100 Gb/s": 11, "10 Gb/s": 1.1}  # assumed GB/s in an all-reduce
RANKS = (2, 8, 32)
WARM_UP_STEPS = 3


def main(
    path: options.DatasetPath,
    cache: Annotated[Path | None, typer.Option(help="Without it, the detector takes no priors.")] = None,
    preset: options.Preset = None,
    assignments: options.Assignments = None,
    limit: options.Limit = None,
    device: options.Device = None,
    canvases: Annotated[int, typer.Option(help="How many are loaded.")] = 100,
    steps: Annotated[int, typer.Option(help="How many are timed; 0 only loads.")] = 10,
) -> None:
    settings = read_settings(preset, None, assignments, suit_hardware=True, device=device)
    priors = cache and PriorCache(cache)
    settings = settings if priors else without_prior_inputs(settings)
    dataset = open_dataset(path, classes=priors and priors.variant.classes, limit=limit)
    images = CachedSplit(dataset, "train", priors) if priors else UncachedSplit(dataset, "train")
    plan = make_plan(Request.of(settings, None), settings, dataset, images, Team())
    trainer, make = start_training(plan, settings, images, Team(), pretrained=True)

    started, loaded = time.thread_time(), [make(step) for step in range(max(1, canvases // plan.batch_size))]
    canvas_ms = 1000 * (time.thread_time() - started) / (len(loaded) * plan.batch_size)
    width, height = plan.card.canvas
    print(f"A {width}x{height} canvas takes {canvas_ms:.1f} ms of a core: {15_000 / canvas_ms:.0f} a second on 15.")
    megabytes = sum(4 * one.numel() for one in trainer.network.parameters() if one.requires_grad) / 1e6
    print(f"The gradients are {megabytes:.0f} MB.")
    if not steps:
        return

    times = []
    for step in range(WARM_UP_STEPS + steps):
        started = clock(trainer.hardware.device)
        trainer.train_on(loaded[step % len(loaded)])
        times.append(clock(trainer.hardware.device) - started)
    step_ms = statistics.median(times[WARM_UP_STEPS:])
    workers = canvas_ms * plan.batch_size / step_ms
    print(f"A step of {plan.batch_size} takes {step_ms:.0f} ms, and keeps {workers:.1f} loading cores busy.")
    print(f"Predicted speed-up at {', '.join(map(str, RANKS))} ranks, each with such a batch:")
    for name, speed in LINKS.items():
        speed_ups = (ranks * step_ms / (step_ms + 2 * (1 - 1 / ranks) * megabytes / speed) for ranks in RANKS)
        print(f"  {name:10}", *(f"{one:6.1f}" for one in speed_ups))


if __name__ == "__main__":
    typer.run(main)
