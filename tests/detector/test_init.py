import json
import logging
import shutil

import pytest
import torch
from random_rt_detr import save_rt_detr
from toy_networks import scene
from toy_world import EMBEDDING_WIDTH, TINY, tiny_settings, variant

from damm.configs.errors import DammError, ModelError
from damm.configs.loading import load_settings
from damm.detector.checkpoint import Model, ModelCard, load_model, save_model
from damm.detector.init import Init
from damm.detector.inputs.batches import collate
from damm.detector.model.records import QueryKind
from damm.detector.training import train
from damm.detector.training.trainer import Trainer

QUICK = {key: value for key, value in TINY.items() if key.startswith(("train.", "machine."))} | {"train.batch_size": 1}


def card_of(settings, classes, priors):
    ids = range(len(classes))
    return ModelCard(
        settings=settings, classes=classes, category_ids=ids, priors=priors, embedding_width=EMBEDDING_WIDTH
    )


def saved(path, classes=("red", "green", "blue"), **changes):
    torch.manual_seed(0)
    settings = tiny_settings(decoder__budget="full", **changes)
    card = card_of(settings, classes, variant() if settings.queries.use_priors else None)
    network = card.build_network().eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    save_model(Model(card, network), path)
    return network


def started_from(path, classes, priors, **overrides):
    init = Init.open(str(path))
    overrides |= {"queries.selected": 12, "decoder.budget": "full"}
    network, loaded = init.start(card_of(init.shape(load_settings(overrides=overrides), priors), classes, priors))
    return network.eval(), loaded


@pytest.fixture(scope="module")
def rt_detr(tmp_path_factory):
    save_rt_detr(folder := tmp_path_factory.mktemp("rt_detr"))
    return folder


def test_our_checkpoint_with_its_classes_in_another_order(tmp_path):
    before = saved(tmp_path / "model.safetensors", ("blue", "red"))
    after, loaded = started_from(tmp_path, ("red", "blue"), variant())
    images, priors, _ = collate([scene(0)])
    expected, found = before(images, priors._replace(scores=priors.scores.flip(2))).final, after(images, priors).final
    torch.testing.assert_close((found.logits.flip(2), found.boxes), expected[:2], atol=1e-4, rtol=0)
    assert "rebuilt: none\n  classes kept: red, blue\n  classes rebuilt: none" in loaded.describe()


def test_priors_and_a_second_stream_are_added_without_effect(tmp_path):
    plain = {"queries__appearance": False, "queries__polygon": False, "decoder__fusion": "partial"}
    before = saved(tmp_path / "a.safetensors", decoder__dual_stream=False, decoder__overlap_bias=False, **plain)
    after, loaded = started_from(tmp_path / "a.safetensors", ("red", "green", "blue"), variant())
    images = collate([scene(0)]).images
    torch.testing.assert_close(after(images).final, before(images).final, atol=1e-5, rtol=0)
    assert "rebuilt: semantic_keys, prior_queries, decoder.layers.*.overlap_slopes" in loaded.describe()


def test_another_proposers_priors_start_afresh(tmp_path):
    saved(tmp_path / "model.safetensors")
    after, loaded = started_from(tmp_path, ("red", "pink"), variant("b"))
    images, priors, _ = collate([scene(0)])
    _, boxes, kinds = after(images, priors).final
    torch.testing.assert_close(boxes[kinds == QueryKind.PRIOR], priors.boxes[priors.valid])
    assert loaded.rebuilt and all("prior_" in name for name in loaded.rebuilt)


def test_what_the_user_states_outranks_the_inits_shape(rt_detr):
    stated = {"decoder.layers": 3, "backbone.name": "test_resnet", "backbone.pretrained": False}
    network, loaded = started_from(rt_detr, ("red",), variant(), **stated)
    assert (len(network.decoder.layers), network.decoder.settings.width) == (3, 64)
    assert "rebuilt: backbone, encoder.inputs.*.0" in loaded.describe()
    assert "decoder.layers.2," in loaded.describe()


def test_a_run_needs_its_init_only_to_start(dataset, cache, rt_detr, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "damm")
    shutil.copytree(rt_detr, tmp_path / "init")
    # The hub is offline here, so this also shows that no ImageNet weights are asked for.
    settings = load_settings("base", None, QUICK, {"train.init": str(tmp_path / "init"), "machine.save_seconds": 0})
    train_on = Trainer.train_on
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "train_on", lambda self, batch: 1 / (self.step - 1) and train_on(self, batch))
        train(dataset, cache, settings, tmp_path / "run")
    assert "loaded: backbone, encoder, selected_queries" in caplog.text
    shutil.rmtree(tmp_path / "init")
    assert train(dataset, cache, settings, tmp_path / "run").steps == 4
    assert load_model(tmp_path / "run").card.settings.decoder.width == 64


def test_a_failed_download_stops_with_the_ways_out(dataset, cache, tmp_path):
    assert load_settings("base").train.init == "PekingU/rtdetr_r18vd"
    assert load_settings("base", overrides={"train.init": "none"}).train.init is None
    with pytest.raises(ModelError, match=r"(?s)Cannot download the init nobody/nothing.*--init FOLDER.*--init none"):
        train(dataset, cache, load_settings("base", None, QUICK, {"train.init": "nobody/nothing"}), tmp_path / "run")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "detr"}, "it is a detr, not an RT-DETR"),
        ({"normalize_before": True}, "its normalize_before is True, not False"),
        ({"backbone_config": {"model_type": "rt_detr_resnet", "depths": [1] * 4}}, "backbone is not a ResNet-18"),
        ({"decoder_layers": 3}, "it lacks"),
        ({"num_queries": "many"}, "Cannot use"),
    ],
)
def test_a_model_that_we_would_run_wrongly_is_refused(rt_detr, tmp_path, changes, message):
    (tmp_path / "config.json").write_text(json.dumps(json.loads((rt_detr / "config.json").read_text()) | changes))
    (tmp_path / "model.safetensors").symlink_to(rt_detr / "model.safetensors")
    with pytest.raises(DammError, match=message):
        started_from(tmp_path, ("red",), None)
