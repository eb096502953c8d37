"""A rank for each of this machine's devices, without torchrun."""

import signal
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torch.distributed import FileStore  # pyright: ignore[reportPrivateImportUsage]

from ...pipeline.ranks import Ranks
from ...pipeline.signals import STOP_SIGNALS, signals_deferred
from ...pipeline.workers import Workers
from .job import Job, complete


def complete_on(devices: Sequence[str], job: Job) -> None:
    loopback = socket.if_indextoname(1)  # no other machine needs to reach these ranks
    shared = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    shared |= {"WORLD_SIZE": str(len(devices)), "LOCAL_WORLD_SIZE": str(len(devices))}
    with tempfile.TemporaryDirectory() as meeting, Workers[None](len(devices)) as workers:
        for rank, device in enumerate(devices):
            part = replace(job, settings=job.settings.on(device)), Path(meeting, "store"), rank, len(devices)
            workers.start(_work, part, device, shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
        replies = workers.replies()
        next(replies)  # until now, there is nothing to save
        with signals_deferred(lambda: workers.signal_first(signal.SIGTERM)):
            next(replies)
    if not job.folder.model.exists():
        raise KeyboardInterrupt


def _work(part: tuple[Job, Path, int, int]) -> Iterator[None]:
    """The first rank replies once it hears signals, and again when it has finished or stopped."""
    job, meeting, rank, count = part
    with suppress(KeyboardInterrupt):
        if rank == 0:
            for number in STOP_SIGNALS:
                signal.signal(number, _interrupt_once)
            yield
        complete(job, Ranks(FileStore(str(meeting)), rank, count))
    if rank == 0:
        yield


def _interrupt_once(*_: object) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
