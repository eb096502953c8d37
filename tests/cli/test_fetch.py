from pathlib import Path

import original_checkpoints
import pytest
import timm
import torch
from commands import damm_json
from huggingface_hub import constants
from random_rt_detr import save_rt_detr
from safetensors.torch import load_file, save
from tiny_models import VOCABULARY
from toy_world import tiny_options

from damm.configs.errors import ModelError, SettingsError
from damm.configs.settings import BackboneSettings
from damm.detector.model.backbone import Backbone

BACKBONE = ["--init", "none", "--set", "backbone.name=test_resnet", "--set", "backbone.pretrained=true"]


@pytest.fixture(autouse=True)
def published(hub, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub.publish("makers/detr", tiny("detr"))
    hub.publish("makers/sam2", tiny("sam2"))
    hub.publish("google-bert/bert-base-uncased", {"vocab.txt": "\n".join(VOCABULARY).encode()})
    publish_backbone(hub)


def publish_backbone(hub):
    weights = save(timm.create_model("test_resnet").state_dict())
    return hub.publish(timm.get_pretrained_cfg("test_resnet").hf_hub_id, {"model.safetensors": weights})


@pytest.mark.parametrize("offline", [False, True])
def test_after_fetch_no_stage_asks_the_hub(hub, root, offline, monkeypatch):
    models = ["--proposer", "makers/detr", "--segmenter", "makers/sam2"]
    fetched = damm_json("fetch", *models, *BACKBONE)["weights"]
    assert [one["role"] for one in fetched] == ["proposer", "segmenter", "backbone"]
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    assert damm_json("run", root, *models, "--set", "tiling.mode=never", *tiny_options(), *BACKBONE)["steps"] == 4
    damm_json("eval", root, "--model", "runs/toys/train")
    assert not hub.requests


def test_an_original_checkpoint_needs_only_its_tokenizer(hub, root):
    torch.save({"model": original_checkpoints.grounding_dino(len(VOCABULARY))}, "dino.pth")
    models = ["--proposer", "dino.pth", "--segmenter", "none"]
    fetched = damm_json("fetch", *models, "--init", "none", "--set", "backbone.pretrained=false")["weights"]
    assert [one["role"] for one in fetched] == ["proposer", "tokenizer"]
    hub.vanish()
    options = ["--classes", "red", "--limit", 1, "--set", "tiling.mode=never"]
    assert damm_json("precompute", root, *models, *options)["priors"] > 0


def test_fetch_updates_the_backbone_that_training_starts_from(hub):
    options = ["fetch", "--proposer", "makers/detr", "--segmenter", "none", *BACKBONE]
    damm_json(*options)
    commit = publish_backbone(hub)
    file = Path(damm_json(*options)["weights"][-1]["path"])
    assert file.parent.name == commit
    loaded = Backbone(BackboneSettings(name="test_resnet")).network.state_dict()
    assert loaded["conv1.0.weight"].equal(load_file(file)["conv1.0.weight"])


def test_a_preset_without_priors_fetches_only_the_detector_that_it_starts_from(hub, tmp_path):
    save_rt_detr(tmp_path / "rt-detr")
    hub.publish("makers/rt-detr", str(tmp_path / "rt-detr"))
    fetched = damm_json("fetch", "--preset", "sq-r18", "--init", "makers/rt-detr", "--set", "decoder.drop=null")[
        "weights"
    ]
    assert [(one["role"], one["name"]) for one in fetched] == [("init", "makers/rt-detr")]


def test_what_cannot_be_fetched_is_an_error(hub):
    with pytest.raises(ModelError, match="Cannot download the segmenter makers/nothing"):
        damm_json("fetch", "--proposer", "makers/detr", "--segmenter", "makers/nothing")
    with pytest.raises(SettingsError, match="timm has no 'resnet81'"):
        damm_json(
            "fetch",
            "--proposer",
            "makers/detr",
            "--segmenter",
            "none",
            "--init",
            "none",
            "--set",
            "backbone.name=resnet81",
        )


@pytest.mark.parametrize(
    ("options", "backbones"),
    [
        (["--set", "machine.device=cuda:3"], ["resnet18d", "resnet18.a1_in1k"]),
        (["--preset", "small"], ["resnet18.a1_in1k"]),
    ],
)
def test_a_machine_without_a_gpu_fetches_for_one_with_a_gpu_too(options, backbones, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("damm.detector.fetch.fetch", lambda *settings: asked.extend(settings) or [])
    damm_json("fetch", *options)
    assert [settings.backbone.name for settings in asked] == backbones
