"""A process for each of a machine's GPUs, which hand their priors to the one that started them.

They are started as a module, because multiprocessing would run the caller's script again in each of them.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import IO, cast

import torch

from ...cache import PriorCache
from ...configs.errors import DammError
from ...configs.settings import Settings
from ..prior_maker import PriorMaker
from .images import Batch, ImageList
from .threads import Outcome, compute_in_threads


@dataclass(frozen=True)
class Job:
    settings: Settings
    prompts: Mapping[str, str]
    cache: PriorCache
    images: ImageList
    batches: Sequence[Batch]


def compute_in_processes(job: Job, devices: Sequence[str]) -> Generator[Outcome, None, None]:
    inbox, workers = SimpleQueue[Outcome | DammError](), []
    environment = os.environ | {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // len(devices)))}
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    try:
        for index, device in enumerate(devices[: len(job.batches)]):
            machine = job.settings.machine.model_copy(update={"device": device})
            settings = job.settings.model_copy(update={"machine": machine})
            share = replace(job, settings=settings, batches=job.batches[index :: len(devices)])
            workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment))
            threading.Thread(target=_relay, args=(workers[-1], share, index, inbox), daemon=True).start()
        for _ in job.batches:
            if isinstance(message := inbox.get(), DammError):
                raise message
            yield message
    finally:
        for worker in workers:
            worker.kill()


def _relay(worker: "subprocess.Popen[bytes]", job: Job, index: int, inbox: SimpleQueue[Outcome | DammError]) -> None:
    with suppress(BrokenPipeError), worker:
        requests, replies = cast(IO[bytes], worker.stdin), cast(IO[bytes], worker.stdout)
        try:
            pickle.dump((job, index), requests)
            requests.flush()
            for _ in job.batches:
                inbox.put(pickle.load(replies))
        except (OSError, EOFError, pickle.UnpicklingError):
            inbox.put(
                DammError(
                    f"The process for {job.settings.machine.device} ended early, with status {worker.wait()}. Check "
                    "that device and the free memory, then run the same command again; finished images are kept."
                )
            )


def serve() -> None:
    """A worker's life. It ends with its parent, whose end of the pipe then closes."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # a terminal or Slurm signals us too, but stopping is up to the parent
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print must not get among the replies
    with suppress(BrokenPipeError, EOFError), replies:
        job, index = cast(tuple[Job, int], pickle.load(sys.stdin.buffer))
        if index:
            logging.getLogger("damm").setLevel(logging.ERROR)  # the first worker gives the same warnings
        try:
            maker = PriorMaker(job.cache.variant.classes, job.settings, job.prompts)
            for outcome in compute_in_threads(maker, job.cache, job.images, job.batches):
                pickle.dump(outcome, replies)
                replies.flush()
        except DammError as error:
            pickle.dump(error, replies)
