"""Each arm's priors, and the precompute time that it is charged for them."""

from dataclasses import dataclass
from pathlib import Path

from damm.cache import PriorCache, Variant
from damm.cache.files import locked, write_whole
from damm.configs.settings import Section, Settings
from damm.pipeline.datasets import Dataset
from damm.pipeline.precompute import precompute

from .watch import Watch


class Cost(Section):
    seconds: float
    images: int
    covers: tuple[str, ...] = ()  # digests of the datasets that it was filled for


@dataclass(frozen=True)
class PriorSource:
    variant: Variant
    home: Path  # has the cost; one to a variant, as a cache that shared its proposals would seem to cost less
    given: Path | None = None  # a cache that was filled elsewhere, and is only read

    def open(self) -> PriorCache:
        return PriorCache(self.given or self.home / "cache", self.variant)

    @property
    def cost(self) -> Cost | None:
        path = self.home / "cost.json"
        return Cost.model_validate_json(path.read_bytes()) if path.exists() else None

    def seconds_for(self, images: int) -> float:
        cost = self.cost
        assert cost is not None, "no arm runs before its priors have a cost"
        return cost.seconds * images / max(1, cost.images)

    def is_filled_for(self, data_digest: str) -> bool:
        return self.cost is not None and (self.given is not None or data_digest in self.cost.covers)

    def record_cost(self, seconds: float, covers: tuple[str, ...] = ()) -> None:
        """`seconds` made all that the cache now holds."""
        self.home.mkdir(parents=True, exist_ok=True)
        cost = Cost(seconds=seconds, images=len(self.open().keys()), covers=covers)
        write_whole(self.home / "cost.json", cost.model_dump_json())

    def fill(self, dataset: Dataset, data_digest: str, settings: Settings) -> None:
        with locked(self.home), Watch(self.home / "usage.json") as watch:
            precompute(dataset, settings, self.home / "cache")
            self.record_cost(watch.seconds(), (*(self.cost.covers if self.cost else ()), data_digest))
