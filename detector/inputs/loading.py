"""Making batches ahead of the network, in worker processes where there are cores to spare."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Generator
from torch.utils.data import DataLoader, Dataset

from ...configs.errors import DammError
from ...pipeline.hardware import Hardware
from ...pipeline.signals import STOP_SIGNALS


@contextmanager
def load_ahead[Item](make: Callable[[int], Item], numbers: range, hardware: Hardware) -> Iterator[Iterator[Item]]:
    """`make(number)` for each number, in order. The workers end with the block."""
    if hardware.device.type == "cuda":
        torch.cuda.set_device(hardware.device)  # or pinning would take memory on the first GPU too
    workers = min(hardware.workers, len(numbers))
    loader = DataLoader(
        _Calls(make),
        batch_size=None,
        sampler=numbers,
        num_workers=workers,
        # Python's default would copy the labels to each worker, and run the caller's script again.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        collate_fn=_unchanged,
        pin_memory=hardware.device.type == "cuda",
        worker_init_fn=_leave_signals_to_parent,
        generator=Generator(),  # or the loader would draw from the global one
    )
    items: Any = iter(loader)
    try:
        yield map(_raise_errors, items)
    finally:
        if loader.num_workers:
            # A traceback would keep the workers alive, and as they ignore SIGTERM, Python could never exit.
            items.__del__()


def _raise_errors(item: Any) -> Any:
    if isinstance(item, DammError):
        raise item
    return item


class _Calls(Dataset[Any]):
    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make = make

    def __getitem__(self, index: int) -> Any:
        try:
            return self._make(index)
        except DammError as error:  # raised in a worker, it would come back with a traceback in its message
            return error


def _unchanged(item: Any) -> Any:
    return item


def _leave_signals_to_parent(_: int) -> None:
    """Ctrl-C and job schedulers signal every process, and the parent needs its workers until it has saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
