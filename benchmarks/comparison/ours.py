"""Trials of our own detector, and of the priors alone."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from damm.cache import PriorCache
from damm.cache.files import write_whole
from damm.detector.checkpoint import load_model
from damm.detector.evaluation import evaluate
from damm.detector.metrics import Scores
from damm.detector.run_files import CURVES
from damm.detector.training import train

from .trials import Point, Result, Trial
from .watch import Usage, Watch

_TIMED_EVERY = 10  # steps between two readings of the training time; the first ten also warm up
_PAUSE_ERROR = 0.5  # seconds by which a pause may be overstated
_TIMING_SHARE, _LONGEST_TIMING = 0.03, 30.0  # of the budget; seconds


def score_priors(trial: Trial, _: Watch) -> Result:
    return Result.of(_evaluate(trial, _cache(trial)), None, 0, 0, [])


def train_ours(trial: Trial, watch: Watch) -> Result:
    ground, cache, run = trial.ground, _cache(trial), trial.folder / "run"
    length = {} if trial.entry.settings.train.minutes is None else {"minutes": None, "steps": _fit_steps(trial, watch)}
    # One validation always runs, as the time is written with it.
    images = len(ground.dataset.split("val")) if ground.points > 1 else 1
    settings = trial.settings(validations=ground.points, validation_images=images, **length)
    summary = train(ground.dataset, cache, settings, run)

    scores = summary.with_priors, summary.without_priors
    if ground.max_detections is not None:
        scores = _evaluate(trial, cache, run), _evaluate(trial, None, run)
    seconds, earlier = read_curve(run, watch.usage())
    earlier = [point for point in earlier if point.step < summary.steps]
    return Result.of(*scores, summary.steps, seconds[summary.steps], earlier)


def read_curve(run: Path, usage: Usage) -> tuple[dict[int, float], list[Point]]:
    """The seconds of training by step, without pauses, and the validations."""
    events = EventAccumulator(str(run / CURVES), size_guidance={"scalars": 0}).Reload()
    # Of a step that was run again after a kill, the later reading holds.
    times, with_priors, without = (
        {event.step: event for event in events.Scalars(tag)}
        for tag in ("time/training_seconds", "validation/AP_with_priors", "validation/AP_without_priors")
    )
    seconds, total, clock, counted = {}, 0.0, events.FirstEventTimestamp(), 0.0
    for step, event in sorted(times.items()):
        trained, awake = event.value - counted, usage.awake_between(clock, event.wall_time)
        paused = event.wall_time - clock - awake
        # A pause that is longer than `trained` fell outside it, as in a validation.
        trained -= min(paused, trained) if paused < trained + _PAUSE_ERROR else 0
        seconds[step] = total = total + (min(trained, awake) if paused > 0 else trained)
        clock, counted = event.wall_time, event.value
    return seconds, [
        Point(step=step, seconds=seconds[step], ap=with_priors[step].value, ap_without_priors=without[step].value)
        for step in sorted(seconds.keys() & with_priors.keys() & without.keys())
    ]


def _fit_steps(trial: Trial, watch: Watch) -> int:
    """The steps that fill the minutes, timed once for all seeds. `train.minutes` would also pay for the validations."""
    path, budget = trial.entry.folder / "steps.json", 60 * (trial.entry.settings.train.minutes or 0)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            step_seconds = _time_a_step(trial, watch, _TIMED_EVERY)
            wanted = math.ceil(min(_TIMING_SHARE * budget, _LONGEST_TIMING) / step_seconds)
            if wanted > 2 * _TIMED_EVERY:
                step_seconds = _time_a_step(trial, watch, wanted)
            write_whole(path, str(max(1, round(budget / step_seconds))))
        return int(path.read_text())


def _time_a_step(trial: Trial, watch: Watch, timed: int) -> float:
    dataset, run, steps = trial.ground.dataset, trial.folder / "timing", _TIMED_EVERY + timed
    dataset = replace(dataset, splits={"train": dataset.split("train"), "val": dataset.split("val").take(np.arange(1))})
    shutil.rmtree(run, ignore_errors=True)
    train(dataset, _cache(trial), trial.settings(minutes=None, steps=steps, validations=1), run)
    seconds, _ = read_curve(run, watch.usage())
    shutil.rmtree(run)
    return (seconds[steps] - seconds[_TIMED_EVERY]) / timed


def _cache(trial: Trial) -> PriorCache | None:
    return trial.entry.priors and trial.entry.priors.open()


def _evaluate(trial: Trial, cache: PriorCache | None, run: Path | None = None) -> Scores:
    ground, machine = trial.ground, trial.entry.settings.machine
    found = evaluate(
        ground.dataset, cache, run and load_model(run), max_detections=ground.max_detections, machine=machine
    )
    assert found.scores is not None
    return found.scores
