"""Several batches under way on one device.

Each thread takes a batch from its files to its polygons. On a GPU they take turns at the models, so decoding,
resizing and tracing happen while it is busy. On a CPU they run side by side, which keeps the cores busier than
splitting each operation among them.
"""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from ...cache import PriorCache, Priors
from ...configs.errors import ImageError
from ..batching import model_threads
from ..hardware import explaining_memory
from ..prior_maker import PriorMaker
from .images import Batch, ImageList


@dataclass(frozen=True)
class Outcome:
    """Of one batch."""

    done: list[tuple[int, str, Priors]]  # each image's number, key and priors
    failures: list[str]


def compute_in_threads(
    maker: PriorMaker, cache: PriorCache, images: ImageList, batches: Sequence[Batch]
) -> Generator[Outcome]:
    queue = deque[Future[Outcome]]()
    with model_threads(maker.hardware) as pool:
        for batch in batches:
            queue.append(pool.submit(_compute, maker, cache, images, batch))
            if len(queue) > 2 * maker.hardware.batches_at_once:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()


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
