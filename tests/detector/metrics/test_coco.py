import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scoring_scenes import (
    INSIDE,
    REGION,
    A,
    Guess,
    Label,
    area_of,
    make_dataset,
    make_detections,
    random_scene,
)

from damm.detector.metrics import judge, overlaps, score
from damm.detector.metrics.matching import FALSE, HIT, IGNORED
from damm.pipeline.datasets.records import ANY_CLASS, Kind

CLASSES = ("car", "bus", "van")
BEYOND_EVERY_SIZE = 1e11  # pycocotools ignores such a box but matches it by IoU, as we treat a difficult one


def pycocotools_evaluation(labels, guesses, image_ids, caps):
    annotations = [
        {
            "image_id": image_id,
            "category_id": class_id,
            "bbox": list(label.box),
            "area": BEYOND_EVERY_SIZE if label.kind == Kind.DIFFICULT else area_of(label),
            "iscrowd": int(label.kind in (Kind.CROWD, Kind.REGION)),
        }
        for image_id, image in zip(image_ids, labels, strict=True)
        for label in image
        for class_id in range(len(CLASSES))
        if label.class_id in (class_id, ANY_CLASS)
    ]
    truth = COCO()
    truth.dataset = {
        "images": [{"id": image_id} for image_id in image_ids],
        "categories": [{"id": class_id} for class_id in range(len(CLASSES))],
        "annotations": [row | {"id": number} for number, row in enumerate(annotations, 1)],
    }
    truth.createIndex()
    results = [
        {"image_id": image_id, "category_id": guess.class_id, "bbox": list(guess.box), "score": guess.score}
        for image_id, image in zip(image_ids, guesses, strict=True)
        for guess in image
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.maxDets = caps
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def mean_percent(values):
    return 100 * values[values > -1].mean() if (values > -1).any() else None


@pytest.mark.parametrize("seed", range(40))
def test_figures_equal_pycocotools(seed):
    labels, guesses = random_scene(seed, guesses=500 if seed % 10 == 0 else 40)
    image_ids = np.random.default_rng(seed).permutation(20)[: len(labels)].tolist()
    image_ids = [str(image_id) for image_id in image_ids] if seed % 3 == 0 else image_ids
    evaluation = pycocotools_evaluation(labels, guesses, image_ids, [1, 10, 100])
    evaluation.summarize()

    scores = score(*make_dataset(labels, CLASSES, image_ids=image_ids), make_detections(guesses))

    names = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
    assert [scores.figures[name] for name in names] == pytest.approx(
        [mean_percent(value) for value in evaluation.stats[:, None]], abs=1e-6
    )
    per_class = [mean_percent(evaluation.eval["precision"][:, :, index, 0, -1]) for index in range(len(CLASSES))]
    assert list(scores.per_class.values()) == pytest.approx(per_class, abs=1e-6)


@pytest.mark.parametrize("cap", [1, 7, 130, 500])
def test_any_cap_equals_pycocotools(cap):
    labels, guesses = random_scene(cap, images=3, objects=60, guesses=700)
    evaluation = pycocotools_evaluation(labels, guesses, [1, 2, 3], [cap]).eval

    scores = score(*make_dataset(labels, CLASSES), make_detections(guesses), max_detections=cap)

    assert scores.figures["AP"] == pytest.approx(mean_percent(evaluation["precision"][..., 0, 0]), abs=1e-6)
    assert scores.figures["AR"] == pytest.approx(mean_percent(evaluation["recall"][..., 0, 0]), abs=1e-6)


def test_pairs_found_in_small_pieces_give_the_same_scores(monkeypatch):
    labels, guesses = random_scene(1)
    arguments = *make_dataset(labels, CLASSES), make_detections(guesses)
    whole = score(*arguments)
    monkeypatch.setattr(overlaps, "_PAIRS_AT_ONCE", 3)
    assert score(*arguments) == whole


@pytest.mark.parametrize(
    ("asked", "used", "recall", "note"),
    [(None, 300, 100, "--max-detections 100"), (500, 500, 100, None), (100, 100, 200 / 3, "50 of 150 objects")],
)
def test_a_crowd_is_never_cut_off_unannounced(asked, used, recall, note):
    boxes = [(12 * column, 12 * row, 10, 10) for column in range(15) for row in range(10)]
    dataset, split = make_dataset([[Label(box) for box in boxes]])

    report = score(
        dataset, split, make_detections([[Guess(box, 0.9) for box in boxes]]), max_detections=asked
    ).as_json()

    assert report["max_detections"] == used
    assert report["AR"] == pytest.approx(recall)
    assert (report["AP"] == 100) == (recall == 100)
    assert [note in text for text in report["notes"]] == ([True] if note else [])


@pytest.mark.parametrize("protocol", ["coco", "visdrone", "uavdt", "detrac", "voc07", "voc"])
def test_a_detection_inside_an_ignore_region_costs_nothing(protocol):
    dataset, split = make_dataset([[Label(A, 1), Label(REGION, ANY_CLASS, Kind.REGION)]], CLASSES)

    scores = score(dataset, split, make_detections([[Guess(INSIDE, 0.95, 1), Guess(A, 0.9, 1)]]), protocol=protocol)

    assert (scores.protocol, scores.figures["AP"]) == (protocol, 100)


@pytest.mark.parametrize("seed", range(6))
def test_verdicts_pair_what_pycocotools_pairs(seed):
    labels, guesses = random_scene(seed)
    dataset, split = make_dataset(labels, CLASSES)
    verdicts = judge(dataset, split, make_detections(guesses))
    oracle = pycocotools_evaluation(labels, guesses, split.image_ids.tolist(), [1, 10, 100])
    outcomes, pairs = {}, set()
    for result in oracle.evalImgs:
        if result and result["aRng"] == oracle.params.areaRng[0]:
            for found, label, ignored in zip(
                result["dtIds"], result["dtMatches"][0], result["dtIgnore"][0], strict=True
            ):
                outcomes[found - 1] = IGNORED if ignored else HIT if label else FALSE
                pairs |= {(found - 1, tuple(oracle.cocoGt.anns[label]["bbox"]))} if label and not ignored else set()
    assert dict(enumerate(verdicts.outcomes.tolist())) == outcomes
    rows = zip(verdicts.finders.tolist(), (label for image in labels for label in image), strict=True)
    assert {(finder, label.box) for finder, label in rows if finder >= 0} == pairs != set()


def test_an_object_is_confused_by_the_best_false_detection_of_another_class():
    dataset, split = make_dataset([[Label(A, 0), Label(INSIDE, 1), Label(INSIDE, 0)]], CLASSES)
    guesses = [Guess(A, 0.2, 0), Guess(A, 0.1, 0), Guess(A, 0.5, 2), Guess(A, 0.9, 1), Guess(INSIDE, 0.8, 1)]
    verdicts = judge(dataset, split, make_detections([guesses]))
    assert (verdicts.finders.tolist(), verdicts.confusers.tolist()) == ([0, 4, -1], [3, -1, -1])
