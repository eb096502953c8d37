import os

os.environ["HF_HUB_OFFLINE"] = "1"  # the tests download nothing
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # and send nothing

import pytest

pytest_plugins = ["local_hub"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("sam2")` is the folder of a tiny random model, built once."""
    import tiny_models

    folders = {}

    def build(name, **options):
        key = (name, *options.items())
        if key not in folders:
            folders[key] = str(getattr(tiny_models, name)(tmp_path_factory.mktemp(name), **options))
        return folders[key]

    return build


@pytest.fixture
def root(tmp_path):
    import toy_world

    return toy_world.write_dataset(tmp_path / "toys")


@pytest.fixture
def dataset(root):
    from damm.pipeline.datasets import open_dataset

    return open_dataset(root)


@pytest.fixture
def cache(root, tmp_path):
    import toy_world

    return toy_world.fill_cache(tmp_path / "runs" / "toys" / "cache", root)


@pytest.fixture
def run(tmp_path_factory):
    import toy_run

    return toy_run.copy_of_run(tmp_path_factory)
