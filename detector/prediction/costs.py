"""Where a prediction's time went, and where its priors came from."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Costs:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)  # by stage
        self.priors: Counter[str] = Counter()  # images, by `cached`, `live`, `carried` or `none`

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] += time.perf_counter() - started
