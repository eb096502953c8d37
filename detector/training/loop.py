"""Runs a trainer to the end of its schedule. The first rank draws curves and saves on the way."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ...pipeline.progress import ProgressBar
from ...pipeline.signals import signals_deferred
from ..inputs.loading import load_ahead
from .augment import TrainingBatches
from .run_folder import RunFolder
from .trainer import Trainer

log = logging.getLogger(__name__)

_STEPS_PER_POINT = 10


def fit(
    trainer: Trainer,
    batches: TrainingBatches,
    folder: RunFolder,
    validate: Callable[[], Mapping[str, float]],
    validations: int,
    save_seconds: float,
) -> None:
    team, recent = trainer.team, list[dict[str, Tensor]]()
    validation_steps = set(np.linspace(0, trainer.steps, validations + 1)[1:].round().astype(int).tolist())
    vote_waits = team.count > 1 and trainer.hardware.device.type != "cpu"  # for the device, so it is taken less often
    last_save = last_step = time.monotonic()
    note = ""
    with (
        signals_deferred() as stop_asked,
        _curves(folder, trainer) if team.is_first else nullcontext() as curves,
        ProgressBar("Training", trainer.steps, trainer.step) as bar,
        load_ahead(batches, range(trainer.step, trainer.steps), trainer.hardware) as loaded,
    ):
        for batch in loaded:
            recent.append(trainer.train_on(batch))
            points: dict[str, float] = {}
            if trainer.step % _STEPS_PER_POINT == 0 or trainer.step == trainer.steps:
                points, recent = _summarise(recent, trainer), []
                note = f"loss {points['loss/total']:.2f}"
            trainer.seconds += time.monotonic() - last_step
            bar.advance(note)
            if trainer.step in validation_steps:
                points |= {f"validation/{name}": value for name, value in validate().items()}
            if curves and points:
                for name, value in (points | {"time/training_seconds": trainer.seconds}).items():
                    curves.add_scalar(name, value, trainer.step)

            stopping = (bool(points) or not vote_waits) and team.any(stop_asked())
            if curves and (stopping or trainer.step == trainer.steps or time.monotonic() - last_save >= save_seconds):
                curves.flush()  # so that no saved step lacks its points
                folder.save_state(trainer)
                last_save = time.monotonic()
            if stopping:
                log.info("Saved at step %d of %d.", trainer.step, trainer.steps)
                team.ranks.gather(None)  # a launcher would kill the first rank if another left before it had saved
                break
            last_step = time.monotonic()
    if trainer.step < trainer.steps:  # the signal went to another rank, or the program's handler chose to go on
        raise KeyboardInterrupt
    if skipped := trainer.count_skipped():
        log.warning("%d of %d steps were skipped for NaN or infinite gradients.", skipped, trainer.steps)


def _curves(folder: RunFolder, trainer: Trainer) -> SummaryWriter:
    return SummaryWriter(str(folder.curves), purge_step=trainer.step + 1, flush_secs=20)


def _summarise(recent: list[dict[str, Tensor]], trainer: Trainer) -> dict[str, float]:
    means = torch.stack([torch.stack(list(losses.values())) for losses in recent]).nanmean(0).tolist()
    points = {f"loss/{name}": mean for name, mean in zip([*recent[0], "total"], [*means, sum(means)], strict=True)}
    return points | {"schedule/learning_rate": trainer.learning_rate, "schedule/skipped_steps": trainer.count_skipped()}
