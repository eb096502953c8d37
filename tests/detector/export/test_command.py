import logging
import re
import shutil
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
import torch
from PIL import Image
from toy_world import tiny_options

from damm.configs.errors import CacheError, DatasetError, ModelError, SettingsError
from damm.detector.checkpoint import load_model, save_model
from damm.detector.export import exporting
from damm.detector.export.origin import Origin


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("damm"), "propagate", True)
    return caplog


def test_the_stated_ap_is_that_of_the_file(exported, world, damm):
    def evaluated(model, *options):
        return damm("eval", world.root, "--model", model, "--cache", world.cache.folder, "--json", *options)["AP"]

    alone, given = exported("fp32"), exported("priors")
    assert alone["AP"] == evaluated(alone["file"]) == pytest.approx(evaluated(world.run, "--without-priors"))
    assert given["AP"] == evaluated(given["file"]) == pytest.approx(evaluated(world.run, "--budget", given["budget"]))
    assert given["AP"] > alone["AP"] + 5
    assert evaluated(given["file"], "--without-priors") < given["AP"] - 5
    assert (alone["agreement"], given["agreement"]) == pytest.approx((100, 100))
    assert exported("int8")["agreement"] < 100
    names = [Path(exported(name)["file"]).name for name in ("fp32", "priors", "int8")]
    assert names == ["model.onnx", "model-priors.onnx", "model-int8.onnx"]


def test_training_notes_its_dataset_in_one_file_alone(root, cache, damm):
    run = Path(damm("train", root, *tiny_options(train__steps=1), "--limit", 3, "--json")["run"])
    assert Origin.of(run) == Origin(dataset=root, cache=cache.folder, limit=3)
    assert [one.name for one in run.glob("*.*") if str(root).encode() in one.read_bytes()] == ["origin.json"]


def test_without_a_dataset_no_ap_is_claimed(world, damm, warnings):
    shutil.copy(world.run / "model.safetensors", "best.safetensors")
    assert damm("export", "best.safetensors", "--json").items() >= {"AP": None, "file": "best.onnx"}.items()
    assert "No AP was measured" in warnings.text
    with pytest.raises(DatasetError, match="calibrated on training images"):
        damm("export", "best.safetensors", "--precision", "int8")


def test_a_dataset_or_cache_that_is_gone_stops_only_an_export_that_named_it(world, damm, warnings):
    shutil.copytree(world.run, "run", ignore=shutil.ignore_patterns("*.onnx"))
    Origin(dataset=Path("gone")).save(Path("run"))
    assert damm("export", "run", "--json")["AP"] is None
    assert "gone does not exist" in warnings.text
    with pytest.raises(DatasetError, match="gone does not exist"):
        damm("export", "run", "--dataset", "gone", "--overwrite")
    options = ("--with-priors", "--budget", "drop=9/3,score=0.01", "--dataset", world.root)
    with pytest.raises(CacheError, match="lacks this model's priors"):
        damm("export", "run", *options, "--cache", "gone")
    assert damm("export", "run", *options, "--json")["AP"] is None
    assert "give --cache" in warnings.text


def test_int8_calibrates_on_bare_images_and_states_agreement(world, damm):
    shutil.copytree(world.root / "train", "bare")
    printed = damm("export", world.run, "--dataset", "bare", "--precision", "int8", "--out", "new/small.onnx")
    assert re.search(r"Agreement with PyTorch's detections in 4 train images: \d", printed)
    assert "No AP was measured" in printed and "AP50" not in printed


def test_validation_images_do_not_reach_the_calibration(exported, world, damm):
    def content_with_noise_in(split):
        shutil.copytree(world.root, split)
        for path in Path(split, split).iterdir():
            Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)).save(path)
        damm("export", world.run, "--dataset", split, "--precision", "int8", "--out", f"{split}.onnx")
        return Path(f"{split}.onnx").read_bytes()

    assert content_with_noise_in("val") == Path(exported("int8")["file"]).read_bytes() != content_with_noise_in("train")


def test_nothing_is_replaced_unasked(world, damm):
    Path("model.onnx").write_text("earlier")
    with pytest.raises(SettingsError, match="--overwrite"):
        damm("export", world.run, "--out", ".")
    with pytest.raises(SettingsError, match=r"ends in \.onnx"):
        damm("export", world.run, "--out", world.run / "model.safetensors", "--overwrite")
    with pytest.raises(SettingsError, match="an ONNX file already"):
        damm("export", "model.onnx", "--overwrite")
    assert Path("model.onnx").read_text() == "earlier"
    assert "ONNX without priors" in damm("export", world.run, "--out", ".", "--overwrite")
    assert Path("model.onnx").stat().st_size > 10_000


def test_a_wrong_graph_is_not_written(world, damm, monkeypatch):
    trace = exporting.trace

    def with_a_wrong_weight(model):
        graph = trace(model)
        bias = graph.graph.initializers["network.decoder.heads.1.boxes.4.bias"]
        bias.const_value = ir.tensor(bias.const_value.numpy() + 0.3, name=bias.name)
        return graph

    monkeypatch.setattr(exporting, "trace", with_a_wrong_weight)
    with pytest.raises(ModelError, match="differs from PyTorch"):
        damm("export", world.run, "--precision", "fp16", "--out", "wrong.onnx")
    assert not list(Path().iterdir())


def test_features_beyond_float16_are_refused(world, damm):
    model = load_model(world.run)
    with torch.no_grad():
        model.network.encoder.inputs[0][0].weight.mul_(1e6)
    save_model(model, Path("loud.safetensors"))
    with pytest.raises(ModelError, match="too much for fp16"):
        damm("export", "loud.safetensors", "--precision", "fp16")


def test_options_that_a_model_cannot_follow_are_refused(exported, world, damm):
    with pytest.raises(SettingsError, match="budget built in"):
        damm("eval", world.root, "--model", exported("fp32")["file"], "--budget", "0.5")
    model = load_model(world.run)
    plain = type(model)(model.card.model_copy(update={"priors": None}), model.network)
    with pytest.raises(SettingsError, match="takes no priors"):
        exporting.export(plain, "plain.onnx", with_priors=True)


def test_the_python_example_runs(world):
    Path("RUN").symlink_to(world.run), Path("DATASET").symlink_to(world.root)
    page = (Path(__file__).parents[3] / "docs" / "export.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[1], names := {})
    assert names["summary"].measured.images == 3 and Path("detector.onnx").is_file()
