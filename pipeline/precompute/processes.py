"""A process for each of a machine's GPUs, which hand their priors to the one that started them."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...cache import PriorCache
from ...configs.settings import Settings
from ..prior_maker import PriorMaker
from ..workers import Workers
from .images import Batch, ImageList
from .threads import Outcome, compute_in_threads


@dataclass(frozen=True)
class Job:
    settings: Settings
    prompts: Mapping[str, str]
    cache: PriorCache
    images: ImageList
    batches: Sequence[Batch]


def compute_in_processes(job: Job, devices: Sequence[str]) -> Generator[Outcome]:
    with Workers[Outcome](len(devices)) as workers:
        for index, device in enumerate(devices[: len(job.batches)]):
            share = replace(job, settings=job.settings.on(device), batches=job.batches[index :: len(devices)])
            workers.start(_compute, share, device)
        yield from workers.replies()


def _compute(job: Job) -> Iterator[Outcome]:
    maker = PriorMaker(job.cache.variant.classes, job.settings, job.prompts)
    yield from compute_in_threads(maker, job.cache, job.images, job.batches)
