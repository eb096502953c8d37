import json
import re
import shutil

import numpy as np
import pytest
import shapely
from commands import damm
from PIL import Image
from pycocotools.coco import COCO
from toy_world import colour_priors, store, tiny_options, tiny_settings, write_dataset

from damm.cache import Proposals, content_key
from damm.configs.errors import CacheError, DammError, DatasetError
from damm.detector.checkpoint import load_model
from damm.detector.labelling import label_with_priors, write_labels
from damm.detector.labelling.choosing import sort_out
from damm.detector.labelling.writing import _one_ring
from damm.detector.training import train
from damm.pipeline.datasets import Kind, open_dataset


def exact_cache(folder, root):
    """Exact priors that score 0.9, and in each image a doubtful one and a poor one."""
    records = {}
    for path in root.rglob("*.png"):
        priors = colour_priors(Image.open(path), false_priors=2)
        scores = priors.proposals.scores
        scores[scores > 0] = [0.9] * (len(priors) - 2) + [0.3, 0.06]
        priors.proposals.boxes[-2:] = [[0, 0, 1, 1], [2, 0, 3, 1]]
        records[content_key(path)] = priors
    return store(folder, records)


@pytest.mark.parametrize("to", ["coco", "yolo", "yolo-polygons"])
def test_labels_read_back_as_the_objects_and_score_as_agreement(root, dataset, tmp_path, to):
    cache, out = exact_cache(tmp_path / "cache", root).folder, tmp_path / "labelled"
    summary = damm("label", root, "--cache", cache, "--to", to, "--out", out, "--json")
    assert 0.3 < summary["threshold"] <= 0.9
    checked = damm("check", out, "--json")
    assert checked["classes"] == ["red", "blue"] and checked["format"] == to[:4]
    for name, split in open_dataset(out).splits.items():
        assert checked["splits"][name]["boxes"] == len(dataset.split(name).labels)
        for ours, true in zip(split, dataset.split(name), strict=True):
            rows = (
                sorted(np.column_stack([one.labels.class_ids, one.labels.boxes]).round(2).tolist())
                for one in (ours, true)
            )
            assert next(rows) == next(rows)
    assert damm("eval", out, "--cache", cache, "--json")["measures"] == "agreement"
    assert "Agreement with model-made labels" in damm("eval", out, "--cache", cache)
    (out / "MODEL-LABELLED.txt").unlink()
    assert damm("eval", out, "--cache", cache, "--json")["measures"] == "accuracy"


def test_pycocotools_reads_the_labels_and_their_masks(root, dataset, tmp_path):
    write_labels(dataset, exact_cache(tmp_path / "cache", root), tmp_path / "out", split="val", threshold=0.2)
    coco = COCO(tmp_path / "out/annotations/instances_val.json")
    assert coco.dataset["info"]["description"].startswith("Model-labelled") and coco.getCatIds() == [7, 90]
    outlined = [one for one in coco.anns.values() if one["segmentation"]]
    assert (len(outlined), len(coco.anns)) == (len(dataset.split("val").labels), len(outlined) + 3)
    assert [coco.annToMask(one).sum() for one in outlined] == [one["area"] for one in outlined]


def test_corrected_labels_are_never_overwritten_and_a_broken_image_is_left_out(root, dataset, tmp_path, caplog):
    cache = exact_cache(tmp_path / "cache", root)
    (root / "val/2.png").write_bytes(b"no picture")
    summary = write_labels(dataset, cache, tmp_path / "out")
    assert (summary.images, summary.failed) == (6, 1) and "2.png" in caplog.text
    for out in (tmp_path / "out", root):
        with pytest.raises(DammError, match="not empty"):
            write_labels(dataset, cache, out)


def test_without_an_object_no_dataset_of_empty_images_is_written(dataset, cache, tmp_path):
    with pytest.raises(DatasetError, match="labelled as empty"):
        write_labels(dataset, cache, tmp_path / "new/out", threshold=1)
    assert not list((tmp_path / "new").iterdir())


def test_the_threshold_suits_a_proposer_whose_scores_are_all_low(root, dataset, tmp_path):
    usual = exact_cache(tmp_path / "usual", root)
    records = {key: usual[key] for key in usual.keys()}  # noqa: SIM118
    for priors in records.values():
        priors.proposals.scores[:] /= 100
    summary = write_labels(dataset, store(tmp_path / "low", records), tmp_path / "out")
    assert summary.objects == sum(len(split.labels) for split in dataset.splits.values())


def test_labels_never_go_into_the_dataset_that_they_are_made_from(root, dataset, cache):
    with pytest.raises(DammError, match="part of the dataset"):
        write_labels(dataset, cache, root / "labelled")
    assert not (root / "labelled").exists()


@pytest.mark.parametrize("to", ["coco", "yolo"])
def test_labels_in_a_doubled_folder_are_still_a_models(dataset, cache, tmp_path, to):
    write_labels(dataset, cache, tmp_path / "out/out", to=to)
    assert open_dataset(tmp_path / "out").split("val").model_labelled


def test_a_test_split_that_damm_run_left_without_priors_is_left_out(root, cache, tmp_path, caplog):
    labels = {"images": [{"id": 1, "file_name": "new.png"}]}
    (root / "annotations/image_info_test.json").write_text(json.dumps(labels))
    Image.new("RGB", (9, 9)).save(root / "new.png")
    assert write_labels(open_dataset(root), cache, tmp_path / "out").images == 7
    assert "The test split is left out" in caplog.text
    with pytest.raises(CacheError, match="lacks 1 of the 1 test images"):
        write_labels(open_dataset(root), cache, tmp_path / "test", split="test")


def test_priors_are_sorted_into_objects_doubts_and_background():
    rows = [  # box, then the scores of car, truck, rider and bicycle
        [0, 0, 50, 30, 0.9, 0.8, 0, 0],
        [0, 0, 50, 31, 0, 0.85, 0, 0],  # the same pickup
        [70, 0, 90, 40, 0, 0, 0.8, 0],
        [70, 10, 90, 45, 0, 0, 0, 0.7],  # the rider's bicycle
        [0, 0, 80, 50, 0.4, 0, 0, 0],  # loosely around the pickup
        [0, 60, 20, 80, 0.4, 0, 0, 0],
        [40, 60, 60, 80, 0.1, 0, 0, 0],
    ]
    boxes, scores = np.hsplit(np.array(rows, np.float32), [4])
    objects, uncertain = sort_out(Proposals(boxes, scores, scores), 0.5)
    assert (objects.tolist(), uncertain.tolist()) == ([0, 2, 3], [5])


def test_parts_become_one_ring_of_the_same_area():
    square = np.array([[0, 0], [4, 0], [4, 4], [0, 4]], np.float32)
    assert shapely.Polygon(_one_ring([square, square / 2 + 9, square / 4 - 5])).area == 16 + 4 + 1


@pytest.fixture
def bare(tmp_path):
    root = write_dataset(tmp_path / "toys", train=10, val=1) / "train"
    return open_dataset(shutil.copytree(root, tmp_path / "bare"), classes=["red", "blue"])


def test_without_labels_the_priors_are_the_targets_and_not_the_inputs(bare, tmp_path):
    cache = exact_cache(tmp_path / "cache", bare.root)
    summary = train(bare, cache, tiny_settings(), tmp_path / "run")
    splits, true = summary.dataset.splits, open_dataset(tmp_path / "toys").split("train")
    assert (len(splits["train"]), len(splits["val"])) == (8, 2)
    kinds = np.concatenate([split.labels.kinds for split in splits.values()])
    assert ((kinds == Kind.OBJECT).sum(), (kinds == Kind.DIFFICULT).sum(), len(kinds)) == (
        len(true.labels),
        10,
        len(true.labels) + 10,
    )
    assert summary.as_json()["measures"] == "agreement"
    model = load_model(tmp_path / "run")
    assert model.card.priors is None and model.network.prior_queries is None
    assert damm("eval", tmp_path / "toys", "--model", tmp_path / "run", "--json")["measures"] == "accuracy"
    damm("predict", tmp_path / "toys", "--split", "val", "--model", tmp_path / "run", "--out", tmp_path / "found")
    assert {one["category_id"] for one in json.loads((tmp_path / "found/detections.json").read_text())} == {7, 90}
    with pytest.raises(DatasetError, match="nothing to learn from"):
        label_with_priors(bare, cache, threshold=0.95)


def test_run_goes_from_bare_images_to_a_report_and_continues(bare, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = [
        "run",
        bare.root,
        "--classes",
        "red,blue",
        "--proposer",
        tiny("detr"),
        *tiny_options(tiling__mode="never"),
    ]
    output = damm(*arguments)
    assert "Agreement with model-made labels" in output and "accuracy" not in output.lower()
    assert re.search(r'"measures": ?"agreement"', (tmp_path / "runs/bare/train/report.html").read_text())
    assert damm(*arguments) == output
    assert damm("predict", bare.root, "--model", "runs/bare/train", "--limit", 1, "--json")["priors"] == {"none": 1}
