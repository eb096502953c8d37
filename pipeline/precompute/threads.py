"""Several batches under way on one device.

Each thread takes a batch from its files to its polygons. On a GPU they take turns at the models, so decoding,
resizing and tracing happen while it is busy. On a CPU they run side by side, which keeps the cores busier than
splitting each operation among them.
"""

import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from ...cache import PriorCache, Priors
from ...configs.errors import ImageError
from ..batching import stop_signal
from ..hardware import explaining_memory
from ..prior_maker import PriorMaker
from .images import Batch, ImageList

_THREADS_FOR_GPU = 6
_MOST_THREADS_FOR_CPU = 4  # each holds a model's activations


@dataclass(frozen=True)
class Outcome:
    """Of one batch."""

    done: list[tuple[int, str, Priors]]  # each image's number, key and priors
    failures: list[str]


def compute_in_threads(
    maker: PriorMaker, cache: PriorCache, images: ImageList, batches: Sequence[Batch]
) -> Generator[Outcome, None, None]:
    device, cores, stop = maker.hardware.device, torch.get_num_threads(), threading.Event()
    threads = maker.settings.machine.prior_threads or (
        _THREADS_FOR_GPU if device.type == "cuda" else min(cores, _MOST_THREADS_FOR_CPU)
    )

    def start_thread() -> None:
        stop_signal.set(stop)
        torch.set_num_threads(max(1, cores // threads))
        if device.type == "cuda":
            torch.cuda.set_device(device)

    pool, queue = ThreadPoolExecutor(threads, initializer=start_thread), deque[Future[Outcome]]()
    try:
        for batch in batches:
            queue.append(pool.submit(_compute, maker, cache, images, batch))
            if len(queue) > 2 * threads:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)  # storing what is finished comes first
        torch.set_num_threads(cores)


def _compute(maker: PriorMaker, cache: PriorCache, images: ImageList, batch: Batch) -> Outcome:
    loaded, failures = {}, []
    for number in batch:
        try:
            loaded[number] = images.load(number)
        except ImageError as error:
            failures.append(str(error))
    keys, pixels = [key for key, _ in loaded.values()], [image for _, image in loaded.values()]
    with explaining_memory("Or give a smaller --proposer or --segmenter; finished images are kept."):
        priors = maker(pixels, [cache.proposals(key) for key in keys])
    return Outcome(list(zip(loaded, keys, priors, strict=True)), failures)
