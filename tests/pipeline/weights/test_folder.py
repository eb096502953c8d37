import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForObjectDetection, AutoModelForZeroShotObjectDetection
from transformers.integrations import hub_kernels

from damm.configs.errors import ModelError
from damm.pipeline.weights.folder import Weights


def test_models_load_one_at_a_time(tmp_path):
    events = []

    def from_pretrained(*_, **__):
        events.append("start")
        time.sleep(0.05)
        events.append("end")
        return torch.nn.Identity(), {"missing_keys": []}

    def load(role):
        return Weights("any", role, tmp_path, None).load_model(SimpleNamespace(from_pretrained=from_pretrained))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(load, ["proposer", "segmenter"]))
    assert events == ["start", "end"] * 2


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
@pytest.mark.parametrize(
    ("name", "kind", "place"),
    [("detr", AutoModelForObjectDetection, "whole"), ("owl", AutoModelForZeroShotObjectDetection, "text_config")],
)
def test_no_kernel_comes_from_the_hub_even_if_the_model_names_one(name, kind, place, key, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", lambda kernel, **_: pytest.fail(f"{kernel} was asked for"))
    folder = shutil.copytree(tiny(name), tmp_path / name)
    config = json.loads((folder / "config.json").read_text())
    config.get(place, config)[key] = "kernels-community/flash-attn2"
    (folder / "config.json").write_text(json.dumps(config))
    model = Weights("any", "proposer", folder, None).load_model(kind)
    assert getattr(model.config, place, model.config)._attn_implementation == "sdpa" and not model.use_kernels


@pytest.mark.parametrize("place", ["whole", "text_config", "another file"])
def test_a_quantised_model_is_refused_wherever_its_config_says_so(place, tiny, tmp_path):
    folder = shutil.copytree(tiny("owl"), tmp_path / "owl")
    config, file = json.loads((folder / "config.json").read_text()), "config.json"
    if place == "another file":
        file = "config.4.0.0.json"
        (folder / "config.json").write_text(json.dumps(config | {"configuration_files": [file]}))
    part, weights = config.get(place, config), Weights("any", "proposer", folder, None)

    part["quantization_config"] = None
    (folder / file).write_text(json.dumps(config))
    assert weights.load_model(AutoModelForZeroShotObjectDetection).dtype == torch.float32
    part["quantization_config"] = {"quant_method": "fp8"}
    (folder / file).write_text(json.dumps(config))
    with pytest.raises(ModelError, match="it is quantised"):
        weights.load_model(AutoModelForZeroShotObjectDetection)
