"""A job's time and peak memory, summed over the pieces that it is run in."""

import resource
import sys
import threading
import time
from pathlib import Path
from typing import Self

import torch

from damm.cache.files import write_whole
from damm.configs.settings import Section

_BEAT, _SHORTEST_PAUSE, _SAVE_EVERY = 0.1, 1.0, 5.0  # seconds


class Usage(Section):
    seconds: float = 0  # without the pauses
    peak_mb: float = 0
    pauses: tuple[tuple[float, float], ...] = ()  # from and to, as Unix times

    def awake_between(self, start: float, end: float) -> float:
        return end - start - sum(max(0, min(end, to) - max(start, since)) for since, to in self.pauses)


class Watch:
    """A thread beats while the block runs. A gap in which the process used no processor is a pause, as by SIGSTOP."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._done = path, threading.Lock(), threading.Event()
        earlier = Usage.model_validate_json(path.read_bytes()) if path.exists() else Usage()
        self._seconds, self._peak_mb, self._pauses = earlier.seconds, earlier.peak_mb, list(earlier.pauses)
        self._last = time.monotonic(), time.process_time()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        write_whole(self._path, self.usage().model_dump_json())

    def seconds(self) -> float:
        with self._lock:
            now = time.monotonic(), time.process_time()
            gap, worked = now[0] - self._last[0], now[1] - self._last[1]
            self._last = now
            if gap - worked > _SHORTEST_PAUSE:
                self._pauses.append((time.time() - gap, time.time()))
            else:
                self._seconds += gap
            return self._seconds

    def usage(self) -> Usage:
        seconds = self.seconds()
        return Usage(seconds=seconds, peak_mb=max(self._peak_mb, _peak_bytes() / 2**20), pauses=tuple(self._pauses))

    def _beat(self) -> None:
        saved = self.seconds()
        while not self._done.wait(_BEAT):
            if (now := self.seconds()) - saved >= _SAVE_EVERY:
                write_whole(self._path, self.usage().model_dump_json())
                saved = now


def _peak_bytes() -> int:
    """Of the GPU that this process uses, or else of the process."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return max(map(torch.cuda.max_memory_allocated, gpus), default=0) or resident
