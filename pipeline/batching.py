"""Running a model on as many inputs at once as the device has memory for, from any thread."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import torch
from torch import Tensor

from .hardware import Hardware

_stop_signal: ContextVar[threading.Event | None] = ContextVar("stop_signal", default=None)  # ends this thread's work

_gpu = threading.Lock()  # threads take turns, or their activations would add up


@contextmanager
def model_threads(hardware: Hardware) -> Iterator[ThreadPoolExecutor]:
    """Threads that share out the cores. How many each gets decides its rounding, so all priors of files come here."""
    cores, stop = torch.get_num_threads(), threading.Event()

    def start_thread() -> None:
        _stop_signal.set(stop)
        torch.set_num_threads(max(1, cores // hardware.batches_at_once))
        if hardware.device.type == "cuda":
            torch.cuda.set_device(hardware.device)

    pool = ThreadPoolExecutor(hardware.batches_at_once, initializer=start_thread)
    try:
        yield pool
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)  # storing what is finished comes first
        torch.set_num_threads(cores)


class Batches:
    """Holds one model's batch size, which halves whenever the GPU runs out of memory."""

    def __init__(self, device: torch.device, capacity: int) -> None:
        self._device, self.capacity = device, capacity

    def run[Result](self, work: Callable[[slice], Result], count: int, cost: int = 1) -> Iterator[Result]:
        """`work`'s results for slices that cover `count` inputs, of which each takes up `cost` of the capacity."""
        start = 0
        while start < count:
            size = min(count - start, max(1, self.capacity // cost))
            try:
                with _gpu if self._device.type == "cuda" else nullcontext(), torch.inference_mode():
                    if (stop := _stop_signal.get()) and stop.is_set():
                        raise CancelledError
                    result = work(slice(start, start + size))
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.capacity = size // 2 * cost
                continue
            yield result
            start += size

    def map_images[Result](self, model: Callable[[Tensor], Sequence[Result]], images: Sequence[Tensor]) -> list[Result]:
        """The result for each [3, H, W] image. Only equal sizes share a batch, as padding changes a model's answer."""
        results: dict[int, Result] = {}
        for shape in dict.fromkeys(image.shape for image in images):
            rows = [row for row, image in enumerate(images) if image.shape == shape]
            pixels = torch.stack([images[row].permute(1, 2, 0) for row in rows]).permute(0, 3, 1, 2)  # channels last
            batches = self.run(lambda part, pixels=pixels: model(pixels[part].to(self._device)), len(rows))
            results.update(zip(rows, (result for batch in batches for result in batch), strict=True))
        return [results[row] for row in range(len(images))]
