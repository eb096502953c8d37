import pytest
import torch
from toy_networks import CROWD, SIZE, assert_same, detections_of, losses_of, scene, shaken_network
from toy_world import tiny_settings

from damm.detector.inputs.batches import collate
from damm.detector.model.backbone import Backbone
from damm.detector.model.network import Network
from damm.detector.model.pruning import survivors
from damm.detector.model.records import Predictions, PriorBatch, QueryKind
from damm.pipeline.datasets import ANY_CLASS, Kind


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"decoder__attention": "dense", "encoder__kind": "deformable", "encoder__layers": 1},
        {"decoder__drop": (4, 3, 2), "decoder__budget": "trained"},
        {"queries__yielding": 0.75},
        *({"decoder__budget": budget} for budget in ("full", "0.3/0.1", "score=0.1", "start=0.5,layers=2")),
    ],
)
def test_an_image_is_unaffected_by_its_batch_mates_and_by_padding(changes):
    network, alone = shaken_network(**changes), collate([scene(0)])
    expected = detections_of(network, alone.images, alone.priors)
    crowded = collate([scene(1, false_priors=60), scene(0), scene(2, false_priors=0)])
    assert crowded.priors.valid.shape[1] > alone.priors.valid.shape[1]
    assert_same(detections_of(network, crowded.images, crowded.priors, 1), expected)

    count = int(alone.priors.valid.sum())
    assert_same(detections_of(network, alone.images, PriorBatch(*(one[:, :count] for one in alone.priors))), expected)
    for column in alone.priors[:-1]:
        column[:, count:] = torch.rand(column[:, count:].shape)
    assert_same(detections_of(network, alone.images, alone.priors), expected)


def test_dropped_priors_are_the_same_as_none():
    network, (images, priors, _) = shaken_network(), collate([scene(0)])
    hidden = priors._replace(valid=torch.zeros_like(priors.valid))
    assert_same(detections_of(network, images, hidden), detections_of(network, images, None))


@pytest.mark.parametrize("column", ["scores", "embeddings", "outlines", "extents", "qualities"])
def test_every_part_of_a_prior_reaches_the_output(column):
    network, (images, priors, _) = shaken_network(), collate([scene(0)])
    changed = priors._replace(**{column: getattr(priors, column).square()})
    assert not torch.allclose(network(images, priors).layers[-1].boxes, network(images, changed).layers[-1].boxes)


def test_labels_reach_no_ordinary_query():
    network, (images, priors, targets) = shaken_network(), collate([scene(0), scene(1)])
    plain, taught = network(images, priors).layers[-1], network(images, priors, targets, 8).layers[-1]
    live = plain.kinds != QueryKind.PADDING
    assert torch.equal(plain.kinds, taught.kinds)
    torch.testing.assert_close(taught.logits[live], plain.logits[live], atol=1e-4, rtol=0)


def test_each_layer_runs_on_fewer_queries():
    images, priors, targets = collate([scene(0, false_priors=30)])
    pool = int(priors.valid.sum()) + 14
    outputs = shaken_network(decoder__keep=(0.5, 0.25)).train()(images, priors, targets, 4)
    assert [int((one.kinds != QueryKind.PADDING).sum()) for one in outputs.layers] == [
        pool,
        round(pool / 2),
        round(pool / 4),
    ]
    assert [one.kinds.shape[1] for one in outputs.layers] == [62, 31, 16]
    assert [one.kinds.shape[1] for one in outputs.denoised] == [8, 8, 8]


@pytest.mark.parametrize("false_priors", [0, 4, 30])
def test_priors_take_the_places_of_the_worst_selected_queries_and_none_is_lost(false_priors):
    network, (images, priors, _) = shaken_network(queries__yielding=0.75), collate([scene(0, false_priors)])
    memory, count = network.encode(images), int(priors.valid.sum())
    pool, alone = (network.pool(network.own_queries(memory)[0], given) for given in (priors, None))
    assert torch.equal(pool.state[0, :count], network.prior_queries(priors).state[0, :count])
    best = alone.state[0, : max(12 - count, 3)]
    assert sorted(pool.state[pool.kinds == QueryKind.SELECTED].tolist()) == sorted(best.tolist())
    assert pool.kinds.shape[1] == priors.valid.shape[1] + 3 + 2


@pytest.mark.parametrize(("reserved", "expected"), [(0, {0, 1, 2}), (0.3, {0, 1, 5}), (1, {0, 4, 5})])
def test_the_best_survive_and_padding_never_does(reserved, expected):
    kinds = torch.tensor([[1, 1, 1, 1, 2, 3, 0]])
    logits = torch.tensor([[4.0, 3, 2, 1, -2, -1, 9]])[..., None]
    rows, live = survivors(Predictions(logits, torch.zeros(1, 7, 4), kinds), torch.tensor([[3]]), 4, reserved)
    assert set(rows[live].tolist()) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"decoder__dual_stream": False, "decoder__overlap_bias": False, "decoder__box_update": "logit"},
        {"decoder__fusion": "none", "queries__learned": 0},
        {"decoder__fusion": "partial", "decoder__layers": 1},
        {"decoder__attention": "dense", "encoder__kind": "deformable", "encoder__layers": 1},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_parameter_gets_a_finite_gradient(changes, dtype):
    network, batch = shaken_network(**changes).train(), collate([scene(0), scene(1, objects=CROWD)])
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        outputs = network(*batch, 4)
    assert outputs.layers[-1].boxes.dtype == outputs.layers[-1].logits.dtype == torch.float32
    sum(losses_of(outputs, batch.targets).values()).backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.any() or name.endswith("key.bias"), name  # a softmax ignores a shift of all its keys


def test_frozen_layers_are_those_up_to_the_stride():
    network = Network(tiny_settings(backbone__name="resnet10t", backbone__frozen_stride=4), 2, 8).train()
    stages = {name.split(".")[0] for name, one in network.backbone.network.named_parameters() if one.requires_grad}
    assert stages == {"layer2", "layer3", "layer4"}
    assert not network.backbone.network.layer4[0].bn1.training


def test_swin_takes_a_canvas_of_any_shape():
    backbone = Backbone(tiny_settings(backbone__name="swin_tiny_patch4_window7_224").backbone).eval()
    assert [one.shape[1:] for one in backbone(torch.zeros(1, 3, 64, 96))] == [(192, 8, 12), (384, 4, 6), (768, 2, 3)]


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_efficientnet", "test_mambaout"])
def test_any_family_gives_maps_at_our_strides(name):
    backbone = Backbone(tiny_settings(backbone__name=name).backbone, (96, 64)).eval()
    assert [one.shape[2:] for one in backbone(torch.zeros(1, 3, 64, 96))] == [(8, 12), (4, 6), (2, 3)]


def test_the_first_shortcut_leaves_a_trained_resnet_as_it_was():
    def maps(shortcut):
        torch.manual_seed(0)
        backbone = Backbone(tiny_settings(backbone__name="resnet10t", backbone__first_shortcut=shortcut).backbone)
        assert (backbone.network.layer1[0].downsample is not None) == shortcut
        return backbone.eval()(pixels)

    pixels = 255 * torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(maps(True), maps(False), atol=1e-4, rtol=1e-4)


def test_with_a_blank_border_an_object_at_the_edge_is_still_taught():
    network, batch = (
        shaken_network(queries__skip_border=True),
        collate([scene(0, objects=[(0, (0, 40, 1, 4), Kind.OBJECT)])]),
    )
    tokens = network(torch.rand(1, 3, 64, 1024) * 255, None, batch.targets).tokens
    in_border = (tokens.centres[:, 0] - 0.5).abs() > 0.49
    assert tokens.centres[tokens.owners[0, 0], 0] == 1.5 / 128
    assert tokens.logits[0, in_border].std(0).max() < 1e-5 < tokens.logits[0].std(0).min()


def class_gradients(objects):
    network, batch = shaken_network(), collate([scene(0, objects=objects)])
    outputs = network(*batch, 4)
    losses = losses_of(outputs, batch.targets)
    assert all(loss.isfinite() for loss in losses.values())
    gradients = torch.autograd.grad(sum(losses.values()), [outputs.layers[0].logits, outputs.tokens.logits])
    return gradients[0][outputs.layers[0].kinds == QueryKind.PRIOR], gradients[1][0]


def test_an_image_without_objects_is_all_background():
    assert all((gradient > 0).all() for gradient in class_gradients([]))


def test_an_ignored_area_is_neither_target_nor_background():
    assert not any(gradient.any() for gradient in class_gradients([(ANY_CLASS, (0, 0, *SIZE), Kind.REGION)]))
    for gradient in class_gradients([(1, (0, 0, *SIZE), Kind.CROWD)]):
        assert (gradient[:, 0] > 0).all() and not gradient[:, 1].any()


def test_more_objects_than_queries_still_train():
    queries, _ = class_gradients(CROWD)
    assert queries.isfinite().all()
