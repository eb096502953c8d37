import shlex
import shutil

import numpy as np
import pytest
from drawn_scenes import FAR, MEDIUM, SMALL, STREET, Thing, inspection_of, outline, priors_of
from toy_world import store, variant

from damm.cache import content_key
from damm.cache.variants import Source
from damm.detector.evaluation import evaluate
from damm.detector.metrics import display_thresholds
from damm.pipeline.datasets import open_dataset
from damm.viewer import Inspection, Run, describe
from damm.viewer.gallery import Query, order


def advice_of(inspection):
    return {advice["kind"]: advice["option"] for advice in describe(inspection)["advice"]}


def read(*arguments, **options):
    inspection = Inspection(*arguments, **options)
    inspection.read()
    return inspection


def test_a_worked_example(tmp_path):
    figures = describe(inspection_of(tmp_path, STREET))
    assert figures.items() >= {"cached": 3, "objects": 4, "priors": 7, "recall": 75, "precision": 50}.items()
    assert figures["by_size"]["small"] == {"objects": 2, "priors": 3, "recall": 100, "precision": 100}
    assert figures["by_size"]["medium"] == {"objects": 2, "priors": 4, "recall": 50, "precision": 25}
    assert figures["best"].items() >= {"threshold": 0.8, "recall": 50, "precision": 100}.items()
    assert figures["curve"]["recall"][29:31] == [75, 50]
    assert (figures["polygon_iou"], figures["per_class"]["bus"]["taken_for"]) == (75, {"class": "car", "objects": 1})
    polygons = {"count": 7, "fallbacks": 1, "vertices": [0, 0, 0, 0, 6], "mean_quality": 83.33}
    assert figures["polygons"].items() >= polygons.items()


def test_the_figures_agree_with_evaluation(run):
    figures, alone = (
        describe(read(run.dataset, run.cache, Run(run.folder), split="val")),
        evaluate(run.dataset, run.cache),
    )
    assert figures["recall"] == pytest.approx(alone.scores.recall.overall, abs=0.01)
    thresholds = display_thresholds(run.dataset, run.dataset.split("val"), alone.detections)
    for (name, row), threshold in zip(figures["per_class"].items(), thresholds, strict=True):
        assert row["recall"] == pytest.approx(alone.scores.classes[name].recall, abs=0.01)
        assert row["best"]["threshold"] == pytest.approx(threshold - 0.005, abs=0.005)
    summary = run.summary
    rows = {
        "priors": summary.priors_alone,
        "with_priors": summary.with_priors,
        "without_priors": summary.without_priors,
    }
    for subject, scores in rows.items():
        mistakes = figures["model"]["splits"]["val"][subject]
        assert mistakes["scores"] == scores.as_json()
        matrix = np.array(mistakes["confusion"]["counts"])
        assert matrix[:2].sum(1).tolist() == [row.objects for row in scores.classes.values()]
        assert (np.trace(matrix), matrix[:, :2].sum() - np.trace(matrix)) == (mistakes["hits"], mistakes["false"])
        found = sum(sum(counts.values()) for counts in mistakes["found_by"].values())
        assert found == (0 if subject == "priors" else mistakes["hits"])


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({}, "abc"),
        ({"split": "val"}, "bc"),
        ({"name": "L/C."}, "c"),
        ({"name": "nothing"}, ""),
        ({"class_id": 1}, "c"),
        ({"sort": "missed"}, "cab"),
        ({"sort": "false"}, "bac"),
        ({"sort": "false", "threshold": 0.4}, "bca"),
        ({"sort": "masks"}, "bac"),
    ],
)
def test_the_gallery_filters_and_sorts(tmp_path, query, names):
    numbers = order(inspection_of(tmp_path, STREET), Query(**{"subject": "priors", "threshold": 0.5} | query))
    assert "".join("abc"[number] for number in numbers) == names


def test_an_uncached_image_is_left_out_until_precompute_adds_it(tmp_path):
    inspection = inspection_of(tmp_path, STREET, uncached=["val/b.png"])
    inspection.catch_up()
    figures = describe(inspection)
    assert (figures["cached"], figures["objects"], figures["splits"]["val"]["cached"]) == (2, 3, 1)
    assert "uncached" in advice_of(inspection)
    assert order(inspection, Query("priors", 0.5)).tolist() == [0, 2, 1]
    added = {content_key(tmp_path / "data/val/b.png"): priors_of(STREET["val/b.png"])}
    store(tmp_path / "cache", added, inspection.cache.variant)
    for _ in range(2):
        inspection.catch_up()
        inspection.read()
    assert describe(inspection) == describe(inspection_of(tmp_path / "whole", STREET))


def test_an_empty_cache_a_missing_image_and_a_damaged_shard(tmp_path, caplog):
    assert advice_of(inspection_of(tmp_path / "empty", STREET, uncached=STREET)) == {"uncached": None}
    whole = inspection_of(tmp_path, STREET)
    (tmp_path / "data/train/a.png").unlink()
    (shard,) = tmp_path.glob("cache/polygons-*/*.h5")
    shard.write_bytes(shard.read_bytes().replace(np.float32(155).tobytes(), bytes(4)))
    figures = describe(read(whole.dataset, whole.cache))
    assert (figures["cached"], figures["unreadable"], caplog.text.count("is damaged")) == (1, 1, 1)


def test_unlabelled_images_have_priors_but_no_precision(tmp_path):
    cache = inspection_of(tmp_path, STREET).cache
    shutil.copytree(tmp_path / "data/val", tmp_path / "bare")
    inspection = read(open_dataset(tmp_path / "bare", classes=["car", "bus"], masks=True), cache)
    figures = describe(inspection)
    assert (figures["priors"], figures["recall"], figures["precision"]) == (6, None, None)
    assert figures["best"]["threshold"] == 0.5 and "unlabelled" in advice_of(inspection)


def found(box, class_id=0, score=0.9, **changes):
    return [Thing(box, class_id), Thing(box, class_id, score, outline(box))._replace(**changes)]


GOOD = [*found(SMALL), *found(MEDIUM), *found(FAR, 1)]


@pytest.mark.parametrize(
    ("things", "settings", "expected"),
    [
        (GOOD, {}, {}),
        ([Thing(MEDIUM)], {}, {"never_proposed": "--prompt bus=PHRASE", "no_priors": "--threshold 0.005"}),
        (found(MEDIUM), {}, {"never_proposed": "--prompt bus=PHRASE"}),
        ([*found(MEDIUM), Thing(FAR, 1), Thing(FAR, 0, 0.9, outline(FAR))], {}, {"never_proposed": "--prompt bus=car"}),
        (
            [*found(MEDIUM), Thing(FAR, 1), Thing(SMALL, 1, 0.9, outline(SMALL))],
            {},
            {"low_recall": "--prompt bus=PHRASE"},
        ),
        ([*GOOD[2:], Thing(SMALL)], {}, {"small_objects": "--set tiling.mode=always"}),
        ([*GOOD[2:], Thing(SMALL)], {"tiling__mode": "always"}, {"small_objects": "--proposer MODEL"}),
        (GOOD, {"proposer__max_priors": 3}, {"cap": "--set proposer.max_priors=6"}),
        ([*GOOD[2:], *found(SMALL, score=0.06)], {}, {"lower_threshold": "--threshold 0.025"}),
        ([*GOOD, *[Thing(FAR, 0, 0.1, outline(FAR))] * 3], {}, {"raise_threshold": "--threshold 0.9"}),
        ([*GOOD[2:], *found(SMALL, ring=None)], {}, {"fallbacks": "--segmenter MODEL"}),
        ([*GOOD[2:], *found(SMALL, ring=None)], {"segmenter__model": "none"}, {"no_segmenter": None}),
        ([Thing(SMALL, ring=outline((10, 10, 20, 5))), *GOOD[1:]], {}, {"polygon_iou": "--segmenter MODEL"}),
    ],
)
def test_advice(tmp_path, things, settings, expected):
    assert advice_of(inspection_of(tmp_path, {f"val/{name}.png": things for name in range(10)}, **settings)) == expected


def test_a_class_name_stays_one_word_of_a_command(tmp_path):
    name = "it's; rm $HOME"
    option = advice_of(inspection_of(tmp_path, {"val/a.png": found(MEDIUM)}, ("car", name)))["never_proposed"]
    assert shlex.split(option) == ["--prompt", f"{name}=PHRASE"]


@pytest.mark.parametrize(
    ("model", "commit", "shown"),
    [
        ("/home/someone/models/sam", None, "sam"),
        ("secret-client/sam", None, "sam"),
        ("C:\\secret-client\\sam.pth", None, "sam.pth"),
        (".", None, "segmenter"),
        ("facebook/sam-vit-base", "abc", "facebook/sam-vit-base"),
    ],
)
def test_only_a_hub_model_is_named_in_full(dataset, tmp_path, model, commit, shown):
    source = Source(digest="a", commit=commit, revision=1)
    cache = store(
        tmp_path / "local", {}, variant(segmenter__model=model).model_copy(update={"segmenter_source": source})
    )
    assert describe(read(dataset, cache))["settings"]["segmenter"]["model"] == shown
