"""A finished run on the toy dataset, trained once for all the tests that look at one."""

import shutil
from functools import cache
from types import SimpleNamespace

from toy_world import fill_cache, tiny_settings, write_dataset

from damm.cache import PriorCache
from damm.detector.training import train
from damm.pipeline.datasets import open_dataset


@cache
def _trained(folder):
    root = write_dataset(folder / "toys", train=4, val=8)
    return train(open_dataset(root), fill_cache(folder / "cache", root), tiny_settings(), folder / "run")


def copy_of_run(tmp_path_factory):
    original, folder = tmp_path_factory.getbasetemp() / "toy-run", tmp_path_factory.mktemp("run") / "copy"
    summary = _trained(original)
    shutil.copytree(original, folder)
    dataset, priors = open_dataset(folder / "toys", masks=True), PriorCache(folder / "cache")
    return SimpleNamespace(dataset=dataset, cache=priors, folder=folder / "run", summary=summary)
