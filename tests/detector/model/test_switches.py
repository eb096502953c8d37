"""Each variant in the papers' tables is a setting, tried here from our defaults and from DAMM's preset."""

import itertools

import pytest
import torch
from toy_networks import scene
from toy_world import EMBEDDING_WIDTH, TINY
from transformers import RTDetrConfig
from transformers.loss.loss_for_object_detection import sigmoid_focal_loss
from transformers.loss.loss_rt_detr import RTDetrLoss

from damm.configs.loading import load_settings, parse_assignments
from damm.detector.checkpoint import load_model
from damm.detector.evaluation import evaluate
from damm.detector.inputs.batches import collate
from damm.detector.model.boxes import iou
from damm.detector.model.network import Network
from damm.detector.model.records import QueryKind
from damm.detector.training import train
from damm.detector.training.losses import class_loss
from damm.detector.training.trainer import Trainer
from damm.pipeline.datasets import Kind
from damm.pipeline.hardware import Hardware

PAPERS = [
    "queries.appearance=false",
    "queries.polygon=false",
    "queries.appearance=false queries.polygon=false",
    "queries.reference=fixed",
    "queries.reference=global",
    "decoder.fusion=none",
    "decoder.fusion=partial",
    "decoder.dual_stream=false",
]
OURS = [
    "queries.learned=0",
    "queries.learned=0 queries.appearance=false",
    "queries.learned=0 queries.polygon=false",
    "queries.learned=0 queries.appearance=false queries.polygon=false",
    "queries.selected=0",
    "queries.yielding=0.75",
    "queries.box_anchor=false",
    "queries.score_residual=false",
    "encoder.kind=deformable",
    "decoder.attention=dense",
    "decoder.shared_heads=true",
    "decoder.prior_box_head=true",
    "decoder.iterative_boxes=false",
    "decoder.box_update=logit",
    "decoder.overlap_bias=false",
    "decoder.drop=[3,2,1]",
    "train.class_loss=focal",
    "train.class_loss=varifocal",
    "train.encoder_loss=matched",
    "train.denoising=0",
    "train.muon_rate=0",
    "train.both_ways=false",
]
SWITCHES = [*itertools.product(["small", "damm-r50"], PAPERS), *itertools.product(["small"], OURS)]
SHRUNK = {
    "small": {},
    "damm-r50": {"queries.selected": 0, "queries.learned": 8, "train.denoising": 0},
    "sq-r18": {"queries.learned": 0, "decoder.drop": (2, 2, 2)},
}


def settings_of(preset, switch=""):
    shrunk = TINY | {"encoder.layers": 1, "encoder.depth": 1} | SHRUNK[preset]
    return load_settings(preset, None, shrunk, parse_assignments(switch.split()))


def network_of(settings):
    """A tensor's values follow from its name, so that two settings differ by their switch alone."""
    network = Network(settings, 2, EMBEDDING_WIDTH)
    for name, parameter in network.named_parameters():
        random = torch.Generator().manual_seed(sum(name.encode()))
        noise = torch.randn(parameter.shape, generator=random)
        parameter.data = noise * noise[0].numel() ** -0.5 if noise.ndim > 1 else name.endswith("weight") + 0.1 * noise
    return network


@pytest.fixture(scope="module")
def batch():
    crowd = [(x // 24 % 2, (x, y, 22, 18), Kind.OBJECT) for x in range(0, 120, 24) for y in range(0, 95, 19)]
    return collate([scene(0), scene(1, objects=crowd)])  # every query is matched, so that its box has a gradient


@pytest.mark.parametrize(("preset", "switch"), SWITCHES)
def test_a_switch_changes_the_output(preset, switch, batch):
    def outcome(settings):
        network = network_of(settings)
        if switch.startswith("train."):
            Trainer(network, settings.train, 1, Hardware(torch.device("cpu"), torch.float32)).train_on(batch)
        logits, boxes, kinds = network.eval()(batch.images, batch.priors).final
        return torch.cat([logits, boxes], -1)[kinds != QueryKind.PADDING]

    before, again, after = (outcome(settings_of(preset, one)) for one in ("", "", switch))
    assert torch.equal(before, again)
    assert before.shape != after.shape or not torch.allclose(before, after, atol=1e-4)


@pytest.mark.parametrize(("preset", "switch"), [*((preset, "") for preset in SHRUNK), *SWITCHES])
def test_a_switch_trains_and_leaves_no_parameter_without_a_gradient(preset, switch, batch):
    torch.manual_seed(0)
    settings = settings_of(preset, f"{switch} train.learning_rate=1e-3 train.backbone_rate=1")
    network, gradients = Network(settings, 2, EMBEDDING_WIDTH), {}
    for module in network.backbone.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_parameters()  # an untrained timm ResNet starts with its blocks switched off
    trainer = Trainer(network, settings.train, 100, Hardware(torch.device("cpu"), torch.float32))
    trained = {name: one for name, one in network.named_parameters() if one.requires_grad}
    trainer.optimiser.adamw.register_step_pre_hook(
        lambda *_: gradients.update(
            {name: one.grad is not None and bool(one.grad.any()) for name, one in trained.items()}
        )
    )
    losses = []
    for step in range(8):
        losses.append(sum(loss for name, loss in trainer.train_on(batch).items() if name != "denoising"))
        if step == 2:  # the gradients that follow two steps; a softmax ignores a shift of all its keys
            assert [name for name in trained if not (gradients[name] or name.endswith("key.bias"))] == []
    assert not trainer.count_skipped()
    assert not switch or min(losses[-3:]) < losses[0]  # the presets themselves have the longer test below


@pytest.mark.parametrize("preset", ["sq-r18", "damm-r50"])
def test_a_papers_model_overfits_a_few_images(preset, dataset, cache, tmp_path):
    still = "augment.flip=0 augment.zoom=[1,1] augment.colour=0 input.size=[128,96] train.validations=0"
    recipe = "train.batch_size=4 train.learning_rate=2e-3 train.backbone_rate=1"
    own = {"sq-r18": "train.steps=400", "damm-r50": "train.steps=250 decoder.layers=2 decoder.keep=[1]"}[preset]
    train(dataset, cache, settings_of(preset, f"{still} {recipe} {own}"), tmp_path / "run")
    assert evaluate(dataset, cache, load_model(tmp_path / "run"), split="train").scores.figures["AP"] > 70


@pytest.mark.parametrize("preset", ["small", "damm-r50"])
@pytest.mark.parametrize("appearance", [True, False])
@pytest.mark.parametrize("polygon", [True, False])
def test_nothing_of_a_query_type_that_is_off_reaches_the_model(preset, appearance, polygon, batch):
    network = network_of(settings_of(preset, f"queries.appearance={appearance} queries.polygon={polygon}")).eval()
    expected = network(batch.images, batch.priors).final
    for is_on, columns in (
        (appearance, ("embeddings", "scores", "boxes")),
        (polygon, ("outlines", "extents", "qualities")),
    ):
        priors = batch.priors._replace(**{name: getattr(batch.priors, name).square() for name in columns})
        found = network(batch.images, priors).final
        assert all(map(torch.equal, found, expected, strict=True)) != is_on


def test_the_focal_loss_is_deformable_detrs():
    torch.manual_seed(0)
    logits, positive = 3 * torch.randn(2, 7, 3), torch.rand(2, 7, 3) < 0.2
    expected = 2 * 7 * sigmoid_focal_loss(logits, positive.float(), 1)  # it averages over the 7 queries
    torch.testing.assert_close(class_loss(logits, positive, ~positive, torch.rand(2, 7, 3), "focal"), expected)


def test_the_varifocal_loss_is_rt_detrs():
    torch.manual_seed(0)
    logits, boxes, wanted = 3 * torch.randn(1, 7, 3), 0.4 + 0.2 * torch.rand(1, 7, 4), torch.full((2, 4), 0.5)
    rows, class_ids = torch.tensor([1, 4]), torch.tensor([2, 0])
    targets, pairs = [{"boxes": wanted, "class_labels": class_ids}], [(rows, torch.arange(2))]
    oracle = RTDetrLoss(RTDetrConfig(num_labels=3))
    expected = oracle.loss_labels_vfl({"logits": logits, "pred_boxes": boxes}, targets, pairs, 1)["loss_vfl"]
    overlaps = torch.zeros_like(logits)
    overlaps[0, rows, class_ids] = iou(boxes[0, rows], wanted)
    torch.testing.assert_close(class_loss(logits, overlaps > 0, overlaps == 0, overlaps, "varifocal"), expected)
