"""Working on many files at once. Pillow and hashlib release the interpreter's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from ..progress import track

_MOST_THREADS = 8  # each holds one decoded image


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], title: str, per_task: int = 1
) -> Iterator[Result]:
    """The results in order, under a progress bar. Quick work wants several items `per_task`."""
    tasks = (items[start : start + per_task] for start in range(0, len(items), per_task))
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        results = pool.map(lambda task: list(map(work, task)), tasks)
        yield from track(chain.from_iterable(results), title, len(items))
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every image
