"""With our additions off, the network is RT-DETR, weight for weight."""

import pytest
import torch
from random_rt_detr import CLASSES, random_images, save_rt_detr
from scipy.optimize import linear_sum_assignment
from toy_networks import scene
from toy_world import EMBEDDING_WIDTH, variant
from transformers import RTDetrImageProcessor

from damm.configs.loading import load_settings
from damm.detector.checkpoint import Model, ModelCard
from damm.detector.init import Init
from damm.detector.inputs.batches import collate
from damm.detector.model.records import QueryKind


def started_from(folder, preset, priors=None, classes=CLASSES, **overrides):
    init = Init.open(str(folder))
    card = ModelCard(
        settings=init.shape(load_settings(preset, overrides=overrides), priors),
        classes=classes,
        category_ids=range(len(classes)),
        priors=priors,
        embedding_width=EMBEDDING_WIDTH,
    )
    network, loaded = init.start(card)
    return Model(card, network.eval()).with_budget("full").network, loaded


@torch.no_grad()
def assert_same_predictions(ours, theirs, folder, shape):
    images = random_images(*shape)
    pixels = RTDetrImageProcessor.from_pretrained(folder)(images, do_resize=False, return_tensors="pt").pixel_values
    expected, found = theirs(pixels), ours(images).final
    assert expected.logits.std(1).min() > 0.01 and expected.pred_boxes[..., :2].std(1).min() > 0.01, (
        "the signal vanished"
    )
    rows = torch.cat([expected.logits, expected.pred_boxes], -1), torch.cat([found.logits, found.boxes], -1)
    for wanted, given in zip(*rows, strict=True):
        order = linear_sum_assignment(torch.cdist(wanted, given, p=1))[1]  # near ties may be picked in either order
        torch.testing.assert_close(given[order], wanted, atol=1e-4, rtol=0)
    return expected


@pytest.mark.parametrize("shape", ["r18", "r50"])
def test_rt_detrs_weights_give_rt_detrs_predictions(shape, tmp_path):
    theirs = save_rt_detr(tmp_path, shape)
    ours, loaded = started_from(tmp_path, f"sq-{shape}")
    assert not loaded.rebuilt
    assert_same_predictions(ours, theirs, tmp_path, (1, 640, 640))


@pytest.mark.parametrize("family", ["RTDetr", "RTDetrV2"])
def test_our_additions_start_without_effect_even_at_the_border(family, tmp_path):
    theirs = save_rt_detr(tmp_path, family=family, num_queries=310)
    ours, loaded = started_from(tmp_path, "base", variant())
    assert {"semantic_keys.weight", "prior_queries.scores.bias", "decoder.layers.0.overlap_slopes"} < {*loaded.rebuilt}
    expected = assert_same_predictions(ours, theirs, tmp_path, (2, 32, 480))
    assert (expected.enc_topk_bboxes == 1).all(-1).any(), "no border token was picked"


def test_a_copy_that_normalises_its_pixels(tmp_path):
    theirs = save_rt_detr(tmp_path)
    RTDetrImageProcessor(do_normalize=True).save_pretrained(tmp_path)
    assert_same_predictions(started_from(tmp_path, "base")[0], theirs, tmp_path, (1, 96, 64))


def test_prior_queries_still_start_at_their_priors(tmp_path):
    save_rt_detr(tmp_path)
    network, _ = started_from(tmp_path, "base", variant(), ("red", "blue"), **{"queries.polygon_points": 8})
    images, priors, _ = collate([scene(0)])
    logits, boxes, kinds = network(images, priors).final
    torch.testing.assert_close(boxes[kinds == QueryKind.PRIOR], priors.boxes[priors.valid])
    torch.testing.assert_close(logits[kinds == QueryKind.PRIOR].sigmoid(), priors.scores[priors.valid].clamp(min=1e-3))


def test_class_rows_follow_their_names(tmp_path):
    theirs = save_rt_detr(tmp_path).model
    ours, loaded = started_from(tmp_path, "base", classes=("Red", "tram", "motorcycle", "pedestrian"))
    assert (loaded.kept_classes, loaded.new_classes) == (["Red", "motorcycle", "pedestrian"], ["tram"])
    for head, source in (
        (ours.decoder.heads[1].classes, theirs.decoder.class_embed[1]),
        (ours.selected_queries.class_head, theirs.enc_score_head),
        (ours.denoising_queries.class_embedding, theirs.denoising_class_embed),
    ):
        for name, tensor in head.named_parameters():
            assert torch.equal(tensor[[0, 2, 3]], getattr(source, name)[[3, 2, 0]])
    assert ours.decoder.heads[1].classes.bias[1].sigmoid().item() == pytest.approx(0.01)
