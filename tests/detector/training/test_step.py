"""What makes a step quick must not change what it computes."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from host_reads import host_reads
from PIL import Image, ImageEnhance
from scipy import stats
from torch._dynamo.testing import CompileCounter
from torchvision.ops import generalized_box_iou, generalized_box_iou_loss
from toy_networks import CROWD, gradients_of, scene, shaken_network, trainer_of
from toy_world import tiny_settings
from transformers import RTDetrConfig
from transformers.loss.loss_rt_detr import RTDetrHungarianMatcher

from damm.detector.inputs.batches import collate
from damm.detector.model.boxes import generalized_iou, to_xyxy
from damm.detector.model.fusing import NormedConvolution, fold_fixed_norms
from damm.detector.model.network import Network
from damm.detector.model.noise import Stream, uniform
from damm.detector.model.records import Predictions, QueryKind
from damm.detector.training import train
from damm.detector.training.augment import recolour
from damm.detector.training.matching import match, matching_costs
from damm.detector.training.plan import grown_batch
from damm.detector.training.trainer import Trainer


@pytest.fixture(scope="module")
def batch():
    return collate([scene(0), scene(1, objects=CROWD[:40]), scene(2, objects=[]), scene(3, false_priors=30), scene(4)])


def assert_same_gradients(first, second):
    assert max(one.abs().max() for one in second.values()) > 0.01
    torch.testing.assert_close(first, second, atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize(
    "changes",
    [{}, {"train__encoder_loss": "matched"}, {"decoder__attention": "dense", "encoder__kind": "deformable"}],
)
def test_a_step_reads_from_the_device_once(batch, changes):
    trainer = trainer_of(**changes)
    with host_reads() as reads:
        trainer.train_on(batch)
    assert reads == ["cpu"]


@pytest.mark.parametrize("yielding", [0, 0.75])
def test_the_second_pass_is_the_network_without_priors(batch, yielding):
    network, (images, priors, targets) = shaken_network(queries__yielding=yielding).train(), batch
    memory = network.encode(images)
    both = network.decode(memory, priors, targets, 4, both_ways=True)
    torch.testing.assert_close(both.layers, network.decode(memory, priors, targets, 4).layers)
    torch.testing.assert_close(both.unaided, network.decode(memory).layers)


def test_both_ways_adds_the_loss_of_the_canvases_without_their_priors(batch):
    bare = batch._replace(priors=batch.priors._replace(valid=torch.zeros_like(batch.priors.valid)))
    both, aided, unaided = (
        trainer_of(train__both_ways=both_ways).train_on(one)
        for both_ways, one in ((True, batch), (False, batch), (False, bare))
    )
    torch.testing.assert_close(both, aided | {name: aided[name] + unaided[name] for name in ("classes", "boxes")})


def test_a_network_without_priors_decodes_once(batch):
    network = shaken_network(queries__appearance=False, queries__polygon=False)
    assert network.decode(network.encode(batch.images), batch.priors, both_ways=True).unaided == []


def test_the_counter_sees_each_kind_of_read():
    boxes = torch.tensor([[0.0, 0, 2, 2]])
    for read in (
        lambda: bool(boxes.any()),
        boxes.tolist,
        boxes.nonzero,
        lambda: generalized_box_iou_loss(boxes, boxes),
    ):
        with host_reads() as reads:
            read()
        assert reads


def test_three_graphs_serve_any_crowd():
    torch.compiler.reset()
    plain, compiled, counter = trainer_of(), trainer_of(), CompileCounter()
    compiled.backpropagate.compile(whole=True, backend=counter, fullgraph=True)
    for scenes in (
        [scene(0), scene(1)],
        [scene(2, false_priors=60), scene(3, objects=CROWD)],
        [scene(4, objects=[])] * 2,
    ):
        assert_same_gradients(*(gradients_of(one, collate(scenes)) for one in (compiled, plain)))
    later = trainer_of()  # as after the timing of --minutes
    later.backpropagate.compile(whole=True, backend=counter, fullgraph=True)
    later.train_on(collate(scenes))
    assert counter.frame_count == 3


def test_a_compiler_that_fails_is_done_without(batch, caplog):
    def no_compiler(*_):
        raise OSError("no C compiler")

    torch.compiler.reset()
    plain, compiled = trainer_of(encoder__depth=1), trainer_of(encoder__depth=1)
    compiled.backpropagate.compile(whole=False, backend=no_compiler)
    assert_same_gradients(gradients_of(compiled, batch), gradients_of(plain, batch))
    assert "Going on without it" in caplog.text


@pytest.mark.parametrize("pass_size", [1, 2])
def test_passes_add_up_to_the_whole_batch(batch, pass_size):
    whole, split = (trainer_of(train__freeze_norms=True, machine__pass_size=size) for size in (None, pass_size))
    assert_same_gradients(gradients_of(split, batch), gradients_of(whole, batch))


def test_passes_shrink_until_they_fit_in_memory(batch, monkeypatch):
    expected, sizes, decode = gradients_of(trainer_of(train__freeze_norms=True), batch), [], Network.decode

    def greedy(self, memory, *rest):
        sizes.append(len(memory.features))
        if len(sizes) in (1, 3):  # the second time, a pass has already left its gradients
            raise torch.OutOfMemoryError
        return decode(self, memory, *rest)

    monkeypatch.setattr(Network, "decode", greedy)
    trainer = trainer_of(train__freeze_norms=True)
    assert_same_gradients(gradients_of(trainer, batch), expected)
    gradients_of(trainer, batch)
    assert sizes == [5, 3, 2, 2, 2, 1, 2, 2, 1]


def test_the_fused_update_is_clipping_then_adamw_then_the_average(batch):
    plainly = {"train__backbone_rate": 1, "train__weight_decay": 0, "train__muon_rate": 0}
    trainer = trainer_of(train__warmup=0, train__ema_span=0.5, **plainly)
    plain, averages = deepcopy(trainer.network), deepcopy(trainer.network.state_dict())
    optimizer, gradients = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0), {}
    named = dict(trainer.network.named_parameters())
    trainer.optimiser.adamw.register_step_pre_hook(
        lambda *_: gradients.update({name: one.grad.clone() for name, one in named.items()})
    )
    for rows in (slice(0, 2), slice(2, 5)):
        trainer.train_on(batch.part(rows))
        for name, parameter in plain.named_parameters():
            parameter.grad = gradients[name]
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1) > 1
        optimizer.step()
        averages = {name: (averages[name] + one) / 2 for name, one in trainer.network.state_dict().items()}
    torch.testing.assert_close(named, dict(plain.named_parameters()), atol=1e-6, rtol=0)
    for name, average in trainer.average.state_dict().items():
        if average.is_floating_point():
            torch.testing.assert_close(average, averages[name])


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_bad_step_changes_no_weight_and_spoils_no_statistic(batch, precision):
    trainer = trainer_of(machine__precision=precision)
    before = deepcopy(dict(trainer.network.named_parameters()))
    trainer.train_on(batch._replace(images=batch.images * torch.nan).part(slice(1)))
    assert trainer.count_skipped() == 1
    torch.testing.assert_close(dict(trainer.network.named_parameters()), before, atol=0, rtol=0)
    assert all(one.isfinite().all() for part in (trainer.network, trainer.average) for one in part.buffers())


@pytest.mark.parametrize("name", ["test_resnet", "resnet10t"])
def test_folding_fixed_norms_keeps_values_and_gradients(name):
    torch.manual_seed(0)
    network, pixels = shaken_network(backbone__name=name).train().double(), 255 * torch.rand(2, 3, 64, 64).double()
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    view, weights = fold_fixed_norms(network), list(network.backbone.parameters())
    results = [sum(one.sin().sum() for one in model.backbone(pixels)) for model in (view, network)]
    torch.testing.assert_close(*((one, *torch.autograd.grad(one, weights)) for one in results))
    folded = [one.norm for one in view.modules() if isinstance(one, NormedConvolution)]
    assert len(folded) == sum(isinstance(one, torch.nn.BatchNorm2d) for one in network.backbone.modules())


def test_the_matching_is_rt_detrs(batch):
    torch.manual_seed(0)
    targets, kinds = batch.targets, torch.full((5, 30), QueryKind.SELECTED)
    layers = [Predictions(torch.randn(5, 30, 2), 0.1 + 0.5 * torch.rand(5, 30, 4), kinds.clone()) for _ in range(2)]
    layers[1].kinds[:, 20:] = QueryKind.PADDING
    labels = [{"class_labels": ids[real], "boxes": boxes[real]} for boxes, ids, real in zip(*targets[:3], strict=True)]
    expected = torch.full((5, 2, 30), -1)
    for layer, live in enumerate((30, 20)):
        outputs = {"logits": layers[layer].logits[:, :live], "pred_boxes": layers[layer].boxes[:, :live]}
        for image, (queries, objects) in enumerate(RTDetrHungarianMatcher(RTDetrConfig())(outputs, labels)):
            expected[image, layer, queries] = objects
    assert torch.equal(match(matching_costs(layers, targets), layers), expected.flatten(1))


def test_generalized_iou_is_torchvisions():
    torch.manual_seed(0)
    first, second = (torch.rand(count, 4).requires_grad_() for count in (40, 30))
    results = generalized_iou(first[:, None], second[None]), generalized_box_iou(to_xyxy(first), to_xyxy(second))
    both = ((one, *torch.autograd.grad(one.square().sum(), (first, second))) for one in results)
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)


def test_keyed_noise_is_uniform_and_unrelated_between_seeds_and_streams():
    seeds = torch.tensor([0, 1, 2, 2**32 - 1])
    draws = torch.cat([uniform(seeds, stream, 500, 20).flatten(1) for stream in Stream]).numpy()
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 1e-3 and draws.max() < 1
    assert np.abs(np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(len(draws) + 1)).max() < 0.04
    assert torch.equal(uniform(seeds[2:3], Stream.DENOISING, 3, 5), uniform(seeds, Stream.DENOISING, 9, 5)[2:3, :3])


@pytest.mark.parametrize("factors", [(0.7, 1.3, 0.8), (1.2, 0.7, 1.3), (1, 1, 1)])
def test_recolouring_is_pillows(factors):
    image = expected = Image.fromarray(np.random.default_rng(0).integers(50, 170, (32, 48, 3), dtype=np.uint8))
    for aspect, factor in zip(
        (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), factors, strict=True
    ):
        expected = aspect(expected).enhance(factor)
    np.testing.assert_allclose(np.asarray(recolour(image, *factors), int), np.asarray(expected, int), atol=3)


@pytest.mark.parametrize(
    ("base", "ranks", "images", "expected"),
    [(8, 1, 10, 8), (8, 1, 10**6, 8), (8, 2, 400, 8), (8, 3, 400, 9), (8, 8, 400, 16), (8, 8, 6471, 64), (1, 4, 9, 4)],
)
def test_the_batch_grows_with_the_ranks_where_the_dataset_allows(base, ranks, images, expected):
    assert grown_batch(base, ranks, images) == expected


def test_a_stated_batch_keeps_its_rate(dataset, cache, tmp_path, monkeypatch):
    seen, train_on = set(), Trainer.train_on
    monkeypatch.setattr(
        Trainer,
        "train_on",
        lambda self, one: seen.add((len(one.images), self.settings.learning_rate)) or train_on(self, one),
    )
    train(dataset, cache, tiny_settings(train__batch_size=3, train__steps=1, train__validations=0), tmp_path / "run")
    assert seen == {(3, 1e-3)}
