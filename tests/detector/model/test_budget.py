from itertools import pairwise

import pytest
import torch
from toy_networks import scene, shaken_network
from toy_world import EMBEDDING_WIDTH, tiny_settings

from damm.configs.errors import SettingsError
from damm.detector.checkpoint import Model, ModelCard
from damm.detector.inputs.batches import collate
from damm.detector.model.layers import take
from damm.detector.model.records import QueryKind

BUDGETS = ["trained", "full", "0.5", "drop=5/0/2", "score=0.1", "trained,score=0.1", "start=0.5,keep=0.5,layers=2"]


@pytest.fixture(scope="module")
def model():
    card = ModelCard(
        settings=tiny_settings(), classes=("a", "b"), category_ids=(0, 1), priors=None, embedding_width=EMBEDDING_WIDTH
    )
    return Model(card, shaken_network().requires_grad_(False))


def live(predictions):
    return (predictions.kinds != QueryKind.PADDING).sum(1).tolist()


@pytest.mark.parametrize(
    ("budget", "counts", "detections"),
    [
        ("trained", [14, 10, 7], 7),
        ("full", [14, 14, 14], 14),
        ("0.5", [14, 7, 7], 7),
        ("1/0.2", [14, 14, 3], 3),
        ("drop=5/0/2", [14, 9, 9], 7),
        ("drop=99", [14, 1, 1], 1),
        ("start=0.5", [8, 8, 8], 8),
        ("trained, layers=2", [14, 10], 10),
        ("score=0.9999", [14, 2, 2], 2),
        ("score=0.9999,floor=0", [14, 1, 1], 1),
        ("trained,score=0.9999,floor=0.6", [14, 8, 7], 7),
    ],
)
def test_a_budget_decides_what_runs(model, budget, counts, detections):
    own = model.network.inference_budget
    outputs = model.with_budget(budget).network(collate([scene(0)]).images)
    assert all(
        layer.kinds.shape[1] <= count + (7 if "score" in budget else 1)
        for layer, count in zip(outputs.layers, counts, strict=True)
    )
    assert [live(layer)[0] for layer in outputs.layers] == counts
    assert live(outputs.final) == [detections]
    assert model.network.inference_budget is own


def test_training_keeps_its_own_schedule():
    outputs = shaken_network(decoder__budget="start=0.5,layers=1").train()(collate([scene(0)]).images)
    assert [live(layer)[0] for layer in outputs.layers] == [14, 10, 7]


def test_a_crowd_keeps_its_queries_and_an_empty_image_sheds_them(model):
    images, priors, _ = collate([scene(0, false_priors=40), scene(0, false_priors=0)])
    first, second, _ = model.with_budget("score=0.1,floor=0").network(images, priors).layers
    reaching = (first.logits.sigmoid().amax(-1) >= 0.1) & (first.kinds != QueryKind.PADDING)
    assert live(second) == reaching.sum(1).tolist()
    assert second.kinds.shape[1] - 8 < live(second)[0] > 3 * live(second)[1]


@pytest.mark.parametrize("budget", BUDGETS)
def test_pool_rows_name_the_best_of_the_layer_before(model, budget):
    images, priors, _ = collate([scene(0, false_priors=20), scene(1)])
    outputs = model.with_budget(budget).network(images, priors)
    steps = list(zip(outputs.layers, outputs.pool_rows, strict=True))
    for (before, rows_before), (after, rows) in pairwise(steps):
        alive = after.kinds != QueryKind.PADDING
        assert torch.equal(take(outputs.layers[0].kinds, rows)[alive], after.kinds[alive])
        for image in range(2):
            scores = before.logits[image].amax(-1).masked_fill(before.kinds[image] == QueryKind.PADDING, -torch.inf)
            best = rows_before[image, scores.topk(live(after)[image]).indices]
            assert set(best.tolist()) == set(rows[image, alive[image]].tolist())


def test_a_budget_exports_as_one_graph_for_any_batch(model):
    network = model.with_budget("start=0.9,drop=2/1,score=0.1,layers=2").network

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, images):
            return tuple(self.network(images).final)

    images = collate([scene(0), scene(1), scene(2)]).images
    graph = torch.export.export(Detector(), (images[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]).module()
    (logits, _, kinds), expected = graph(images), network(images).final
    torch.testing.assert_close(logits[kinds > 0], expected.logits[expected.kinds > 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ("quick", "'quick' is not a share"),
        ("", "'' is not a share"),
        ("100", "keep: .* less than or equal to 1"),
        ("score=nan", "score: "),
        ("0.5,0.25", "given twice; join"),
        ("0.2/0.5", "cannot grow"),
        ("trained,drop=3", "keep or drop"),
        ("layers=4", "more layers than the decoder's 3"),
        ("0.5/0.4/0.3", "more layers than"),
    ],
)
def test_a_bad_budget_is_explained(model, budget, message):
    with pytest.raises(SettingsError, match=f"--budget {budget}: .*{message}"):
        model.with_budget(budget)
