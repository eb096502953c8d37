import pytest
from PIL import Image
from toy_world import colour_priors, store

from damm.cache import content_key
from damm.configs.errors import CacheError
from damm.pipeline.cached_split import CachedSplit


@pytest.mark.parametrize(("cached", "remedy"), [([1, 2], "add --limit 2"), ([1, 3], "repeat its"), ([], "repeat its")])
def test_a_partly_filled_cache_names_the_limit_that_fits_it(root, dataset, tmp_path, cached, remedy):
    paths = [root / f"train/{number}.png" for number in cached]
    cache = store(tmp_path / "cache", {content_key(path): colour_priors(Image.open(path)) for path in paths})
    with pytest.raises(CacheError, match=f"lacks {4 - len(cached)} of the 4 train images.* or {remedy}"):
        CachedSplit(dataset, "train", cache)
