"""Opens a large synthetic cache in a fresh process, and reads random images from it."""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from damm.cache import Polygons, PriorCache, Priors, Proposals, Variant
from damm.cache.store import CacheWriter, holding
from damm.cache.variants import Source
from damm.configs.settings import PRIOR_SECTIONS, Settings


def key_of(number: int) -> str:
    return np.random.default_rng(number).bytes(16).hex()


def write_cache(folder: Path, keys: list[str], priors: int, per_shard: int) -> None:
    random, classes, source = np.random.default_rng(0), tuple("abcdefgh"), Source(digest="", revision=1)
    boxes, scores, embeddings = (random.random((priors, width), np.float32) for width in (4, len(classes), 256))
    rings = [[random.random((30, 2), np.float32)] for _ in boxes]
    record = Priors(
        Proposals(boxes, scores, embeddings.astype(np.float16)), Polygons.from_rings(rings, scores[:, 0], boxes)
    )
    sections = {name: getattr(Settings(), name) for name in PRIOR_SECTIONS}
    sources = {"proposer_source": source, "segmenter_source": source}
    variant = Variant(id="0", proposals_id="0", classes=classes, phrases=classes, **sections, **sources)
    with holding(folder, variant), CacheWriter(PriorCache(folder, variant), {}, save_seconds=0) as writer:
        for start in range(0, len(keys), per_shard):
            writer.add(dict.fromkeys(keys[start : start + per_shard], record))


def read_cache(folder: Path, keys: list[str]) -> None:
    started = time.perf_counter()
    cache = PriorCache(folder)
    print(f"Opened in {time.perf_counter() - started:.2f} s")
    for title, some in (("first", keys[:10_000]), ("next", keys[10_000:])):
        started = time.perf_counter()
        for key in some:
            cache[key]
        print(f"The {title} {len(some):,} random images: {len(some) / (time.perf_counter() - started):,.0f} a second")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def main(images: int = 100_000, priors: int = 50, per_shard: int = 100) -> None:
    keys = list(map(key_of, range(images)))
    with tempfile.TemporaryDirectory() as scratch:
        write_cache(Path(scratch), keys, priors, per_shard)
        shards = list(Path(scratch).glob("*/*.h5"))
        print(f"{images:,} images, {len(shards):,} shards, {sum(one.stat().st_size for one in shards) / 1e9:.1f} GB")
        wanted = [keys[index] for index in np.random.default_rng(0).integers(images, size=20_000)]
        reader = multiprocessing.get_context("spawn").Process(target=read_cache, args=(Path(scratch), wanted))
        reader.start()
        reader.join()


if __name__ == "__main__":
    typer.run(main)
