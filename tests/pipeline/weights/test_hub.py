import shutil

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir, snapshot_download

from damm.configs.errors import ModelError
from damm.pipeline.weights import find_weights
from damm.pipeline.weights.hub import snapshot

NAME = "makers/model"
FILES = {"config.json": b"{}", "preprocessor_config.json": b"{ }", "model.safetensors": b"first"}
NEWER = FILES | {"model.safetensors": b"second"}


def find(name=NAME, **options):
    return find_weights(name, "proposer", **options)


def test_a_model_stays_at_its_commit_without_a_request_until_it_is_updated(hub):
    first = hub.publish(NAME, FILES)
    assert find().commit == first
    second = hub.publish(NAME, NEWER)
    snapshot_download(NAME)  # another program takes the new one
    hub.requests.clear()
    assert find().commit == first and not hub.requests
    assert find(update=True).commit == find().commit == second
    assert find(f"{NAME}@{first}", update=True).commit == first
    assert find().commit == second
    assert not scan_cache_dir(constants.HF_HUB_CACHE).warnings


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_one_format_is_downloaded_and_then_found_offline(hub, weights, monkeypatch):
    wanted = {"config.json": b"{}", weights: b"weights"}
    hub.publish(NAME, {"pytorch_model.bin": b"pickle", "modeling.py": b"code", "README.md": b"words"} | wanted)
    folder = find().folder
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == wanted
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find().folder == folder


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("lost", FILES)
def test_an_interrupted_download_does_not_pass_for_a_whole_one(hub, lost, pinned, monkeypatch):
    commit = hub.publish(NAME, FILES)
    name = f"{NAME}@{commit}" if pinned else NAME
    hub.withheld = {lost}
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        with pytest.raises(ModelError, match=r"(?s)Cannot download the proposer.*damm fetch"):
            find(name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    hub.withheld = set()
    assert {path.name for path in find(name).folder.iterdir()} == set(FILES)


def test_an_interrupted_update_fails_and_leaves_the_old_copy_in_use(hub):
    first = hub.publish(NAME, FILES)
    find()
    hub.publish(NAME, NEWER)
    hub.withheld = {"model.safetensors"}
    with pytest.raises(ModelError, match="Cannot download"):
        find(update=True)
    hub.vanish()
    assert find().commit == first


def test_a_deleted_file_is_downloaded_again(hub):
    hub.publish(NAME, FILES)
    (find().folder / "preprocessor_config.json").unlink()
    assert (find().folder / "preprocessor_config.json").exists()


def test_a_copied_cache_works_without_a_network(hub, tmp_path, monkeypatch):
    commit = hub.publish(NAME, FILES)
    find()
    hub.vanish()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(shutil.move(constants.HF_HUB_CACHE, tmp_path / "elsewhere")))
    assert find().commit == commit


def test_another_programs_copy_serves_when_the_hub_is_gone(hub):
    commit = hub.publish(NAME, FILES)
    for file in FILES:  # as transformers downloads them
        hf_hub_download(NAME, file)
    hub.vanish()
    assert find().commit == commit


@pytest.mark.parametrize("name", ["sam_vit_h_4b8939.pth", "weights/model.pt", "./folder"])
def test_a_missing_file_is_not_looked_for_on_the_hub(hub, name):
    with pytest.raises(ModelError, match="no such file or folder"):
        find(name)
    assert not hub.requests


def test_a_mirrors_endless_timeout_does_not_stop_a_download(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    hub.publish(NAME, {"model.safetensors": b"weights"})
    assert (snapshot(NAME, ["*.safetensors"]) / "model.safetensors").read_bytes() == b"weights"
