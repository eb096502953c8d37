import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from toy_world import assert_same_priors, colour_priors, draw_image, tiny_settings

from damm.cache import content_key
from damm.configs.errors import ModelError
from damm.pipeline.datasets import open_dataset
from damm.pipeline.datasets.records import load_sized
from damm.pipeline.precompute import precompute
from damm.pipeline.precompute.recall import RecallMeter
from damm.pipeline.prior_maker import PriorMaker


@pytest.fixture
def fill(tiny, root, tmp_path):
    def run(root=root, cache="cache", limit=None, **changes):
        models = {"proposer__model": tiny("detr"), "segmenter__model": tiny("sam2"), "tiling__mode": "never"}
        return precompute(open_dataset(root, limit=limit), tiny_settings(**models | changes), tmp_path / cache)

    return run


def forbid(monkeypatch, model):
    monkeypatch.setattr(PriorMaker, model, property(lambda _: pytest.fail(f"the {model} was loaded")))


def test_a_second_run_does_only_what_is_missing(fill, monkeypatch):
    assert fill(limit=2).computed == 4
    second = fill()
    assert (second.images, second.computed, second.reused, second.failed, second.priors) == (7, 3, 4, 0, 70)
    forbid(monkeypatch, "proposer")
    forbid(monkeypatch, "segmenter")
    assert (fill().reused, fill().priors) == (7, 70)


def test_changing_the_labels_changes_no_prior(fill, root, tmp_path):
    relabelled = shutil.copytree(root, tmp_path / "relabelled")
    for path in (relabelled / "annotations").iterdir():
        labels = json.loads(path.read_text())
        labels["annotations"] = [one | {"bbox": [1, 1, 9, 9], "category_id": 7} for one in labels["annotations"][::2]]
        path.write_text(json.dumps(labels))
    first, second = fill(), fill(relabelled, cache="another")
    assert second.computed == 7
    assert first.cache.variant == second.cache.variant
    for key in map(content_key, root.rglob("*.png")):
        assert_same_priors(first.cache[key], second.cache[key])


def test_moved_images_and_moved_weights_still_hit(fill, root, tiny, tmp_path):
    fill()
    weights = shutil.copytree(tiny("detr"), tmp_path / "copy")
    assert fill(root.rename(tmp_path / "elsewhere"), proposer__model=str(weights)).computed == 0


def test_what_decides_the_numbers_decides_the_variant(fill, tiny):
    changes = [
        {},
        {"proposer__model": tiny("detr", seed=1)},
        {"proposer__threshold": 0.1},
        {"proposer__prompts": {"red": "blue"}},
        {"tiling__mode": "always"},
        {"segmenter__model": tiny("sam")},
        {"segmenter__size": 128},
        {"polygons__max_vertices": 20},
    ]
    variants = [fill(limit=1, **change).cache.variant for change in changes]
    assert len({one.id for one in variants}) == 8
    assert len({one.proposals_id for one in variants}) == 5
    assert fill(limit=1, machine__precision="bfloat16", train__seed=5).computed == 0


def test_new_polygon_settings_reuse_the_proposals(fill, monkeypatch):
    fill(limit=1)
    forbid(monkeypatch, "proposer")
    assert fill(limit=1, polygons__max_vertices=20).computed == 2


def test_an_image_without_proposals_skips_the_segmenter(fill, monkeypatch):
    forbid(monkeypatch, "segmenter")
    summary = fill(proposer__threshold=1)
    assert (summary.computed, summary.priors, summary.unproposed_classes) == (7, 0, ["red", "blue"])


def test_broken_and_missing_images_are_named_and_the_rest_finishes(fill, root, caplog):
    broken = root / "train" / "2.png"
    broken.write_bytes(broken.read_bytes()[:300])
    (root / "val" / "3.png").unlink()
    summary = fill()
    assert (summary.computed, summary.failed) == (5, 2)
    assert str(broken) in caplog.text and "3.png" in caplog.text


def test_an_edited_image_is_recomputed_and_a_copy_is_not(fill, root):
    fill()
    Image.open(root / "train/1.png").rotate(180).save(root / "train/1.png")
    shutil.copy(root / "train/2.png", root / "train/3.png")
    assert (fill().computed, fill().reused) == (1, 7)


def test_an_image_that_changes_while_it_is_read_is_not_stored_under_its_old_key(fill, root, monkeypatch, caplog):
    def load_and_edit(path, size):
        if path == root / "val/1.png":
            Image.new("RGB", size).save(path)
        return load_sized(path, size)

    monkeypatch.setattr("damm.pipeline.precompute.images.load_sized", load_and_edit)
    assert fill().failed == 1 and "1.png: changed while" in caplog.text


@pytest.mark.parametrize(("proposer", "segmenter"), [("detr", "sam2"), ("grounding_dino", "sam"), ("owl", "none")])
def test_batches_give_what_single_images_give(tiny, proposer, segmenter):
    random = np.random.default_rng(0)
    images = [draw_image(random, size)[0] for size in [(128, 96), (96, 128), (128, 96), (256, 192)]]
    models = {"proposer__model": tiny(proposer), "segmenter__model": tiny(segmenter) if segmenter != "none" else "none"}
    settings = tiny_settings(**models, proposer__max_priors=3, tiling__mode="never", machine__prior_batch=4)
    maker = PriorMaker(["red", "person"], settings)
    known = maker(images[:1])[0].proposals[:0]
    together = maker([images[0], *images], [known, None, None, None, None])
    assert list(map(len, together)) == [0, 3, 3, 3, 3]
    for image, priors in zip(images, together[1:], strict=True):
        (alone,) = maker([image])
        np.testing.assert_allclose(priors.proposals.boxes, alone.proposals.boxes, atol=0.01)
        np.testing.assert_allclose(priors.proposals.scores, alone.proposals.scores, atol=1e-4)
        np.testing.assert_allclose(priors.polygons.vertices, alone.polygons.vertices, atol=0.3)


def test_boxes_alone_need_no_segmenter_and_their_proposals_serve_one_later(fill, root, monkeypatch):
    priors = fill(segmenter__model="none").cache[content_key(root / "val/1.png")]
    assert priors.polygons.fallbacks.all()
    np.testing.assert_array_equal(priors.polygons.vertices.reshape(-1, 8)[:, [0, 1, 4, 5]], priors.proposals.boxes)
    forbid(monkeypatch, "proposer")
    assert fill().computed == 7


def test_a_long_run_reports_its_recall_and_the_time_to_go(fill, monkeypatch, caplog):
    monkeypatch.setattr("damm.pipeline.precompute.run._FIRST_REPORT_SECONDS", 1e-9)
    with caplog.at_level("INFO", "damm"):
        fill(limit=1)
    assert re.search(r"After 2 images, \d+:\d\d:\d\d to go. Recall at IoU 0.5: \w+ \d+% of \d", caplog.text)
    assert "Of the 2 images just computed: Recall" in caplog.text


def test_recall_counts_objects_that_a_prior_of_their_class_covers(dataset):
    meter, objects = RecallMeter(dataset, 0.05), np.zeros(2, int)
    for number, sample in enumerate([*dataset.split("train"), *dataset.split("val")]):
        found = colour_priors(sample.load(), jitter=1).proposals
        meter.add(number, replace(found, scores=np.tile(np.float32([0.5, 0.01]), (len(found), 1))))  # all called red
        objects += np.bincount(sample.labels.class_ids, minlength=2)
    assert meter.describe() == f"Recall at IoU 0.5: blue 0% of {objects[1]}, red 100% of {objects[0]}"


def test_without_labels_the_report_counts_priors(root):
    shutil.rmtree(root / "annotations")
    dataset = open_dataset(root, classes=["red", "blue"])
    meter = RecallMeter(dataset, 0.05)
    meter.add(0, colour_priors(Image.new("RGB", (99, 99)), false_priors=3).proposals)
    assert meter.describe() == "Priors an image: blue 0.0, red 3.0"


def test_a_model_that_cannot_be_downloaded_is_named_with_the_ways_out(fill):
    with pytest.raises(ModelError, match=r"(?s)proposer nobody/no-model.*--proposer FOLDER.*facebook/detr-resnet-50"):
        fill(proposer__model="nobody/no-model")


def test_the_wrong_kind_of_model_is_refused(fill, tiny):
    with pytest.raises(ModelError, match="not SAM or SAM 2"):
        fill(segmenter__model=tiny("detr"))
    with pytest.raises(ModelError, match="as the proposer"):
        fill(proposer__model=tiny("sam"))


@pytest.mark.parametrize("fault", ["lacks 1 weights", "NaN"])
def test_faulty_weights_write_no_priors(fill, tiny, tmp_path, fault):
    folder = shutil.copytree(tiny("detr"), tmp_path / "faulty")
    weights = load_file(folder / "model.safetensors")
    bias = weights.pop("class_labels_classifier.bias")
    if fault == "NaN":
        weights["class_labels_classifier.bias"] = bias * torch.nan
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(ModelError, match=fault):
        fill(proposer__model=str(folder))
    assert not list(tmp_path.glob("cache/*/*.h5"))


def test_ids_are_those_that_stored_caches_have(tmp_path):
    """If this fails, every cache misses and every checkpoint refuses its own priors."""
    for name in ("config.json", "model.safetensors", "LICENSE.txt"):
        (tmp_path / name).write_text(name)
    settings = tiny_settings(proposer__model=str(tmp_path), segmenter__model=str(tmp_path))
    first = PriorMaker(["car", "motor"], settings, {"motor": "Motorcycle"}).variant
    (tmp_path / "LICENSE.txt").unlink()
    assert first == PriorMaker(["car", "motor"], settings, {"motor": "Motorcycle"}).variant
    assert (first.phrases, first.proposals_id, first.id) == (
        (("car",), ("motorcycle",)),
        "9f2e8a34ef0d078c",
        "19af1118df6d9e81",
    )


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_cuda_gives_the_priors_that_the_cpu_gives(fill, root, precision):
    caches = fill().cache, fill(cache="cuda", machine__device="cuda", machine__precision=precision).cache
    for key in map(content_key, root.rglob("*.png")):
        on_cpu, on_cuda = (np.sort(cache[key].proposals.boxes, 0) for cache in caches)
        np.testing.assert_allclose(on_cuda, on_cpu, atol=0.5)
        assert np.isfinite(caches[1][key].polygons.vertices).all()
