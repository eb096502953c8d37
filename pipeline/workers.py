"""A process for one of a machine's devices. It gets its job, and replies, through pipes.

It is started as a module, because multiprocessing would run the caller's script again in it.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from logging.handlers import QueueHandler
from queue import SimpleQueue
from types import SimpleNamespace
from typing import IO, Any, Self, cast

import torch

from ..configs.errors import DammError

# A terminal or Slurm signals the workers too, but stopping is up to the parent. This comes before the slow imports.
_IGNORE_SIGNALS = "from signal import *; signal(SIGINT, SIG_IGN); signal(SIGTERM, SIG_IGN)"


class _Ended:
    """A worker's last message."""


class Workers[Reply]:
    """A context manager, with which the processes end."""

    def __init__(self, devices: int) -> None:
        self._threads = max(1, torch.get_num_threads() // devices)
        self._inbox, self._processes, self._running = SimpleQueue[Any](), list[subprocess.Popen[bytes]](), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
            process.wait()

    def start[Job](
        self, work: Callable[[Job], Iterator[Reply]], job: Job, device: str, variables: Mapping[str, str] = {}
    ) -> None:
        """`work` is a generator function at the top of its module. Only the first worker gives warnings."""
        command = [sys.executable, "-P", "-c", f"{_IGNORE_SIGNALS}; from {__name__} import serve; serve()"]
        environment = os.environ | {"OMP_NUM_THREADS": str(self._threads), **variables}
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        request = work, job, not self._processes
        self._processes.append(process)
        self._running += 1
        threading.Thread(target=self._relay, args=(process, request, device), daemon=True).start()

    def replies(self) -> Iterator[Reply]:
        """Until all have finished. Raises the first error of any."""
        while self._running:
            message = self._inbox.get()
            if isinstance(message, BaseException):
                raise message
            if isinstance(message, logging.LogRecord):
                if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                    logger.handle(message)
            elif message is _Ended:
                self._running -= 1
            else:
                yield message

    def signal_first(self, number: int) -> None:
        self._processes[0].send_signal(number)

    def _relay(self, process: subprocess.Popen[bytes], request: object, device: str) -> None:
        requests, replies, message = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout), None
        with suppress(BrokenPipeError), process:
            try:
                pickle.dump(request, requests)
                requests.flush()
                while message is not _Ended:
                    self._inbox.put(message := pickle.load(replies))
            except OSError, EOFError, pickle.UnpicklingError:
                self._inbox.put(
                    DammError(
                        f"The process for {device} ended early, with status {process.wait()}. Check that device and "
                        "the free memory, then run the same command again; finished work is kept."
                    )
                )


def serve() -> None:
    """A worker's life."""
    replies, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # what libraries print must not get among the replies

    def reply(message: object) -> None:
        with lock:
            pickle.dump(message, replies)
            replies.flush()

    with suppress(BrokenPipeError, EOFError):
        work, job, is_first = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        logger = logging.getLogger("damm")
        logger.setLevel(logging.INFO if is_first else logging.ERROR)
        logger.addHandler(QueueHandler(cast(Any, SimpleNamespace(put_nowait=reply))))
        try:
            for message in work(job):
                reply(message)
        except (DammError, OSError) as error:
            reply(error)
        reply(_Ended)


def _end_with_parent() -> None:
    """Its end of the pipe closes when it dies, or once it has heard all."""
    os.read(0, 1)
    os._exit(0)
