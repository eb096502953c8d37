import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))  # as running a script there does


@pytest.fixture
def trial_of(dataset, cache, tmp_path):
    """`trial_of("NAME key=value")` is the first seed of that arm, on the toy dataset."""
    from comparison.arms import Catalogue
    from comparison.definitions import data_digest
    from comparison.entering import Common, enter
    from comparison.priors import PriorSource
    from comparison.trials import Ground, Trial
    from toy_world import TINY

    given = PriorSource(cache.variant, tmp_path / "cost", cache.folder)
    given.record_cost(70)
    common = Common("small", [TINY | {"proposer.model": cache.variant.proposer.model}], given)

    def build(text, data=dataset, threads=1, out="compare"):
        catalogue, ground = Catalogue(), Ground(data, data_digest(data), None, threads, 2, tmp_path / out)
        name = text if text in catalogue.arms else catalogue.parse(text)
        return Trial(ground, enter(name, catalogue.arms[name], 1, ground, common), 0)

    return build
