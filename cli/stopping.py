"""Ctrl-C and SIGTERM unwind the program, so that finished work is stored and locks are released."""

import os
import signal
import sys
import threading
from typing import Any

from ..pipeline.signals import STOP_SIGNALS


class Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def stop_on_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    sys.unraisablehook = _stop_again


def _stop(number: int, _: object) -> None:
    for again in STOP_SIGNALS:  # Slurm and torchrun each send one, and the second must not cut the saving short
        signal.signal(again, signal.SIG_IGN)
    raise Stopped(number)


def _stop_again(failure: Any) -> None:
    """Python drops an exception that is raised while a finaliser runs, which is where a signal may land."""
    if isinstance(failure.exc_value, Stopped):
        stop_on_signals()
        threading.Timer(0.05, os.kill, (os.getpid(), failure.exc_value.number)).start()
    else:
        sys.__unraisablehook__(failure)
