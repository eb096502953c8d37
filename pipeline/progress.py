"""Progress on stderr: a bar on a terminal, and a line now and then in a log file."""

import os
import time
from collections.abc import Generator, Iterable
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich import progress
from rich.console import Console

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 30
IS_LATER_RANK = os.environ.get("RANK", "0") != "0"  # under torchrun, the first speaks for all


class ProgressBar:
    """A context manager that shows how far a job is and how long it has to go."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title, self._total, self._done = title, total, done
        self._first: tuple[float, int] | None = None  # the time and the count at the first step
        self._last_line = time.monotonic()
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=stderr,
            transient=True,
            disable=not stderr.is_terminal or IS_LATER_RANK,
            speed_estimate_period=300,
        )
        self._task = self._bar.add_task(title, total=total, completed=done, note="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._bar.stop()

    @property
    def remaining(self) -> timedelta | None:
        """Judged from the steps after the first, which also pays for loading and warming up."""
        if self._first is None or self._done == self._first[1]:
            return None
        seconds_each = (time.monotonic() - self._first[0]) / (self._done - self._first[1])
        return timedelta(seconds=round(seconds_each * (self._total - self._done)))

    def advance(self, note: str = "", steps: int = 1) -> None:
        self._done += steps
        self._bar.update(self._task, completed=self._done, note=note)
        now = time.monotonic()
        self._first = self._first or (now, self._done)
        is_due = self._bar.disable and not IS_LATER_RANK and now - self._last_line >= _SECONDS_BETWEEN_LINES
        if is_due and self.remaining is not None:
            self._last_line = now
            stderr.print(f"{self._title} {self._done}/{self._total}, {self.remaining} to go  {note}".rstrip())


def track[Item](items: Iterable[Item], title: str, total: int) -> Generator[Item]:
    with ProgressBar(title, total) as bar:
        for item in items:
            yield item
            bar.advance()
