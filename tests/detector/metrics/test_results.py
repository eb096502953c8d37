import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from scoring_scenes import A, B, Guess, Label, make_dataset, make_detections

from damm.configs.errors import ResultsError
from damm.detector.metrics import read_results, score, write_results, write_submission
from damm.detector.metrics.results import checks, sources

CLASSES = ("car", "traffic_light", "bus")
LABELS = [[Label(A), Label(B, 1)], [Label(A, 2)]]
GUESSES = [[Guess((10.5, 10, 20, 20.25), 0.9), Guess(B, 0.5, 1)], [Guess(A, 0.75, 2)]]
VIDEO = {"sequences": np.array(["M0101", "M0101"]), "frames": np.array([1, 2])}
RESULTS = [
    {"image_id": image, "category_id": guess.class_id + 1, "bbox": list(guess.box), "score": guess.score}
    for image, guesses in enumerate(GUESSES, 1)
    for guess in guesses
]
# GUESSES in each benchmark's own files.
SUBMISSIONS = {
    "visdrone": {
        "visdrone-val/frame0.txt": "10.5,10.0,20.0,20.25,0.9,1,-1,-1\n50.0,10.0,20.0,20.0,0.5,2,-1,-1\n",
        "visdrone-val/frame1.txt": "10.0,10.0,20.0,20.0,0.75,3,-1,-1\n",
    },
    "uavdt": {
        "uavdt-val/RES_DET/damm/M0101.txt": "1,-1,10.5,10.0,20.0,20.25,0.9,1,-1\n1,-1,50.0,10.0,20.0,20.0,0.5,1,-1\n"
        "2,-1,10.0,10.0,20.0,20.0,0.75,1,-1\n"
    },
    "detrac": {
        "detrac-val/M0101_Det_damm.txt": "1,1,10.5,10.0,20.0,20.25,0.9\n1,2,50.0,10.0,20.0,20.0,0.5\n"
        "2,1,10.0,10.0,20.0,20.0,0.75\n"
    },
    "voc": {
        "voc-val/comp4_det_val_car.txt": "frame0 0.9 11.5 11.0 30.5 30.25\n",
        "voc-val/comp4_det_val_traffic_light.txt": "frame0 0.5 51.0 11.0 70.0 30.0\n",
        "voc-val/comp4_det_val_bus.txt": "frame1 0.75 11.0 11.0 30.0 30.0\n",
    },
    "crowdhuman": {
        "crowdhuman-val/detections.odgt": "".join(
            json.dumps({"ID": f"frame{image}", "width": 200, "height": 200, "dtboxes": boxes}) + "\n"
            for image, guesses in enumerate(GUESSES)
            for boxes in [[{"box": list(map(float, row.box)), "score": row.score, "tag": 1} for row in guesses]]
        )
    },
}
TEXT_PROTOCOLS = ["visdrone", "uavdt", "detrac", "voc"]


def dataset_for(protocol="coco", classes=CLASSES, **fields):
    video = VIDEO if protocol in ("uavdt", "detrac") else None
    return make_dataset(LABELS, classes, protocol=protocol, split_fields=video, **fields)


def listed(detections):
    return [(found.boxes.tolist(), found.scores.tolist(), found.class_ids.tolist()) for found in detections]


def expected_for(protocol="coco"):
    classless = protocol in ("uavdt", "detrac", "crowdhuman")
    return listed(
        make_detections([[row._replace(class_id=-1) if classless else row for row in rows] for rows in GUESSES])
    )


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def save_json(folder, document):
    return save(folder, {"results.json": json.dumps(document)}) / "results.json"


def changed(**fields):
    return [RESULTS[0], RESULTS[1] | fields, RESULTS[2]]


@pytest.mark.parametrize("image_ids", [[7, 3], ['a "b"', "é"]])
def test_pycocotools_and_we_read_our_results_by_the_datasets_own_ids(tmp_path, image_ids):
    dataset, split = dataset_for(image_ids=image_ids, category_ids=(1, 7, 90))
    path = tmp_path / "new" / "detections.json"
    write_results(path, dataset, split, make_detections(GUESSES))

    truth = COCO()
    truth.dataset = {"images": [{"id": image_id} for image_id in image_ids], "categories": []}
    truth.createIndex()
    rows = [(row["image_id"], row["category_id"], row["bbox"]) for row in truth.loadRes(str(path)).anns.values()]
    assert rows == [(image_ids[0], 1, [10.5, 10, 20, 20.25]), (image_ids[0], 7, list(B)), (image_ids[1], 90, list(A))]
    assert listed(read_results(path, dataset, split)) == expected_for()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("protocol", SUBMISSIONS)
def test_submissions_are_the_benchmarks_files_with_the_best_row_first(tmp_path, protocol):
    dataset, split = dataset_for(protocol)
    unlabelled = replace(split, labelled=False)
    paths = write_submission(tmp_path, dataset, unlabelled, make_detections([rows[::-1] for rows in GUESSES]))
    assert {path.relative_to(tmp_path).as_posix(): path.read_text() for path in paths} == SUBMISSIONS[protocol]


@pytest.mark.parametrize("protocol", SUBMISSIONS)
def test_submissions_are_read_from_folders_and_archives(tmp_path, protocol):
    files = SUBMISSIONS[protocol] | {"detections.json": "[]", "__MACOSX/._frame0.txt": b"\0\5\26\7\xff"}
    with zipfile.ZipFile(tmp_path / "upload.ZIP", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    for path in (save(tmp_path / "résultats 1", files), tmp_path / "upload.ZIP"):
        assert listed(read_results(path, *dataset_for(protocol))) == expected_for(protocol)


def separated_by(separator):
    return lambda text: text.replace(" ", ",").replace(",", separator)


@pytest.mark.parametrize("protocol", TEXT_PROTOCOLS)
@pytest.mark.parametrize(
    "resave",
    [
        *map(separated_by, [",", ", ", " ", "   ", "\t", ";"]),
        lambda text: separated_by(";")(text).replace(".", ","),
        lambda text: separated_by(" ")(text).replace(".", ","),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", ",\n\n,,,\n"),
        lambda text: f"Results of run 7\n# by hand\n{text}# the end",
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in separated_by(",")(text).splitlines()),
    ],
)
def test_text_files_as_people_save_them(tmp_path, protocol, resave):
    files = {name.upper(): resave(text) for name, text in SUBMISSIONS[protocol].items()}
    assert listed(read_results(save(tmp_path, files), *dataset_for(protocol))) == expected_for(protocol)


@pytest.mark.parametrize(
    "document",
    [
        [row | {"image_id": str(row["image_id"]), "category_id": float(row["category_id"])} for row in RESULTS],
        [row | {"image_id": f"frame{row['image_id'] - 1}"} for row in RESULTS],
        [
            row | {"image_id": 3 - row["image_id"], "file_name": f"C:\\x\\frame{row['image_id'] - 1}.JPG"}
            for row in RESULTS
        ],
        [row | {"category_id": CLASSES[row["category_id"] - 1].title()} for row in RESULTS],
        [row | {"segmentation": {"size": [200, 200], "counts": "ab"}, "score": str(row["score"])} for row in RESULTS],
        [RESULTS[2], *RESULTS[:2]],
        {"annotations": RESULTS},
        {
            "images": [{"id": 2, "file_name": "frame0.jpg"}, {"id": 1, "file_name": "frame1.jpg"}],
            "categories": [{"id": 3 - index, "name": name} for index, name in enumerate(CLASSES)],
            "annotations": [
                row | {"image_id": 3 - row["image_id"], "category_id": 4 - row["category_id"]} for row in RESULTS
            ],
        },
    ],
)
def test_coco_results_as_other_tools_write_them(tmp_path, document):
    assert listed(read_results(save_json(tmp_path, document), *dataset_for())) == expected_for()


def test_json_lines_with_a_byte_order_mark(tmp_path):
    folder = save(tmp_path, {"results.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RESULTS))})
    assert listed(read_results(folder, *dataset_for())) == expected_for()


def test_an_empty_list_scores_zero_and_says_so(tmp_path, caplog):
    detections = read_results(save_json(tmp_path, []), *dataset_for())
    assert score(*dataset_for(), detections).figures["AP"] == 0
    assert "no detection in 2 of 2 images" in caplog.text


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (changed(image_id=9), r"detection 2: 9 is not one image of the val split"),
        (changed(image_id=None), r"detection 2: it does not say which image"),
        (changed(category_id=9), r"detection 2: the dataset has no category 9; it has 1 car"),
        (changed(category_id=1.5), r"no category 1\.5"),
        ([row | {"category_id": row["category_id"] - 1} for row in RESULTS], "one too low: add 1"),
        ([row | {"category_id": row["category_id"] + 1} for row in RESULTS], "one too high: subtract 1"),
        ([row | {"bbox": [value / 200 for value in row["bbox"]]} for row in RESULTS], "fractions of the image"),
        (changed(score=float("nan")), "detection 2: the score is not a finite number"),
        (changed(score=None), 'detection 2: it has no "score"'),
        (changed(bbox=[1, 2, float("inf"), 4]), "detection 2: the box is not finite"),
        (changed(bbox=[1, 2, -3, 4]), "detection 2: the box has a negative width"),
        (changed(bbox=[1, 2, 3]), r'detection 2: "bbox" is \[1, 2, 3\]'),
        (changed(bbox=[1, 2, 3, "wide"]), "must be plain numbers"),
        ([RESULTS[0], {"box": [1, 2, 3, 4]}], r"entry 2: it has the keys \['box'\]"),
        ({"predictions": RESULTS}, "COCO results are a list"),
    ],
)
def test_faulty_coco_results_name_the_place_and_the_cause(tmp_path, document, message):
    with pytest.raises(ResultsError, match=rf"results\.json.*{message}"):
        read_results(save_json(tmp_path, document), *dataset_for())


@pytest.mark.parametrize(
    ("protocol", "files", "message"),
    [
        ("visdrone", {"frame0.txt": "1,2,3,4,.5,1\n\n1,2,3,4,.5"}, "frame0.txt, line 3: .* 5 columns, not 6"),
        ("visdrone", {"frame0.txt": "1,2,3,4,nan,1"}, "line 1: field 5 is 'nan'"),
        ("visdrone", {"frame0.txt": "1,2,3,4,.5,0\n1,2,3,4,.5,2"}, "line 1: .*no category 0.*add 1"),
        ("visdrone", {"frame0.txt": "0 .5 .5 .1 .1 .9"}, r"no category 0\.9"),
        ("visdrone", {"frame0.txt": "x1,y1,x2,y2,score,class\n1,2,3,4,.5,1"}, "'x2' stands where width belongs"),
        ("visdrone", {"frame0.txt": "#DIV/0!,2,3,4,.5,1\n1,2,3,4,.5,1"}, "line 1: field 1 is '#DIV/0!'"),
        ("visdrone", {"frame0.txt": "no detections were made"}, "line 1: field 1 is 'no'"),
        ("voc", {"car.txt": "a name with very many spaces .5 1 2 3 4\nframe0 .5 1 2 3 4"}, "line 1: 'a name with"),
        ("voc", {"car.txt": "#1 .5 1 2 3 4"}, "line 1: '#1' is not one image"),
        ("visdrone", {"frame0.txt": "1,2,3,4,.5,1".encode("utf-16")}, "Save it as UTF-8"),
        ("visdrone", {"frame7.txt": ""}, "frame7.txt: its name is that of no image"),
        ("visdrone", {"a/frame0.txt": "", "b/frame0.txt": ""}, "is for the same image"),
        ("uavdt", {"M0101.txt": "0,-1,1,2,3,4,.5"}, "line 1: M0101 has no frame 0"),
        ("detrac", {"M0102_Det_x.txt": ""}, "no sequence"),
        ("voc", {"comp3_det_test_van.txt": ""}, "no class"),
        ("voc", {"car.txt": "frame0 .5 1 2 3 4\nframe9 .5 1 2 3 4"}, "line 2: 'frame9' is not one image"),
        ("voc", {"car.txt": "frame0 .5 30 30 5 5"}, "line 1: the box has a negative width"),
        ("crowdhuman", {"a.odgt": '{"ID": "frame0", "dtboxes": []}\n' * 2}, "has a second line"),
        ("crowdhuman", {"a.odgt": '{"ID": "frame0", "dtboxes": []}\n{"ID"'}, "line 2, column 6: not valid JSON"),
        ("coco", {"a.json": "[]", "b.json": "[]"}, "Give the one to score"),
        ("coco", {"a.json": " "}, "the file is empty"),
        ("coco", {"a.json": "[" * 101}, "nested more than 100"),
        ("coco", {"frame0.txt": "1,2,3,4,.5,1"}, "Give COCO results"),
        ("coco", {}, "holds no"),
    ],
)
def test_faulty_files_name_the_place_and_the_cause(tmp_path, protocol, files, message):
    with pytest.raises(ResultsError, match=message):
        read_results(save(tmp_path, files), *dataset_for(protocol))


@pytest.mark.parametrize("name", ["missing.json", "broken.zip"])
def test_unreadable_paths(tmp_path, name):
    with pytest.raises(ResultsError, match=f"Cannot read .*{name}"):
        read_results(save(tmp_path, {"broken.zip": "PK"}) / name, *dataset_for())


@pytest.mark.parametrize(("module", "limit"), [(sources, "MAX_BYTES"), (checks, "MAX_DETECTIONS_PER_IMAGE")])
def test_limits(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(ResultsError, match="the limit is"):
        read_results(save_json(tmp_path, RESULTS), *dataset_for())


def test_visdrone_rows_keep_their_order_and_unscored_categories_their_place(tmp_path):
    dataset, split = make_dataset([[Label(A, 9)]], tuple("abcdefghij"), protocol="visdrone")
    rows = "90,90,9,9,0.1,0,-1,-1\n90,90,9,9,0.2,11,-1,-1\n10,10,20,20,0.8,10,-1,-1\n"
    scores = score(dataset, split, read_results(save(tmp_path, {"frame0.txt": rows}), dataset, split))
    assert (scores.figures["AP"], scores.figures["AR1"], scores.coco.figures["AR1"]) == (100, 0, 100)


def test_results_without_classes_are_scored_as_one_class(tmp_path):
    dataset, split = dataset_for("uavdt")
    detections = read_results(save(tmp_path, SUBMISSIONS["uavdt"]), dataset, split)
    coco = score(dataset, split, detections).coco
    assert (coco.figures["AP50"], list(coco.per_class)) == (100, ["all classes"])
    assert "no class" in coco.notes[0]
    write_results(tmp_path / "again.json", dataset, split, detections)
    assert listed(read_results(tmp_path / "again.json", dataset, split)) == listed(detections)


@pytest.mark.parametrize("protocol", ["coco", "visdrone", "voc"])
def test_results_may_cover_more_than_was_picked(tmp_path, protocol):
    whole, _ = dataset_for(protocol)
    dataset, split = make_dataset([[Label(B)]], ("traffic_light",), category_ids=(2,), protocol=protocol)
    path = save_json(tmp_path, RESULTS) if protocol == "coco" else save(tmp_path, SUBMISSIONS[protocol])
    scores = score(dataset, split, read_results(path, dataset, split, whole=whole))
    assert scores.per_class == {"traffic_light": 100}


def test_results_without_classes_cannot_be_cut_down_to_some(tmp_path):
    whole, split = dataset_for("uavdt")
    picked = replace(whole, classes=("car",), category_ids=(1,))
    with pytest.raises(ResultsError, match="Drop --classes"):
        read_results(save(tmp_path, SUBMISSIONS["uavdt"]), picked, split, whole=whole)


@pytest.mark.parametrize(
    ("category_ids", "stated", "box", "message"),
    [
        ((0, 1, 2), (1, 2), lambda x, y: [x, y, 10, 10], "one too high"),
        ((1, 2, 3), (1, 2), lambda x, y: [x, y, x + 10, y + 10], "pairs of corners"),
        ((1, 2, 3), (1, 2), lambda x, y: [x + 5, y + 5, 10, 10], "centred"),
        ((5, 6, 0, 1, 9, 10, 11), (0, 1), lambda x, y: [x, y, 10, 10], "places in the list"),
    ],
)
def test_valid_numbers_in_the_wrong_convention_are_refused(tmp_path, category_ids, stated, box, message):
    objects = [(20 * column, 20 * row, row % 2) for column in range(1, 6) for row in range(1, 5)]
    labels = [Label((x, y, 10, 10), class_id) for x, y, class_id in objects]
    dataset, split = make_dataset([labels], [f"c{id_}" for id_ in category_ids], category_ids=category_ids)
    rows = [{"image_id": 1, "category_id": stated[index], "bbox": box(x, y), "score": 0.5} for x, y, index in objects]
    with pytest.raises(ResultsError, match=message):
        read_results(save_json(tmp_path, rows), dataset, split)


def test_a_useless_detector_is_scored_rather_than_refused(tmp_path):
    rng = np.random.default_rng(0)
    boxes = np.concatenate([rng.uniform(0, 150, (2, 30, 60, 2)), rng.uniform(20, 50, (2, 30, 60, 2))], axis=-1)
    dataset, split = make_dataset([[Label(tuple(box), 0) for box in image] for image in boxes[0]], CLASSES)
    guesses = make_detections([[Guess(tuple(box), rng.random(), 1) for box in image] for image in boxes[1]])
    write_results(tmp_path / "results.json", dataset, split, guesses)
    assert score(dataset, split, read_results(tmp_path, dataset, split)).figures["AP"] == 0


def test_names_stay_text_in_paths(tmp_path):
    dataset, split = dataset_for("voc", ("../../up", "a\\b: 100%41", "vélo_det_x"), names=["my photo, 1", "#2"])
    paths = write_submission(tmp_path, dataset, split, make_detections(GUESSES))
    assert {path.parent for path in paths} == {tmp_path / "voc-val"}
    assert listed(read_results(tmp_path, dataset, split)) == expected_for("voc")


def test_a_failed_write_is_our_error_and_leaves_nothing(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(ResultsError, match="Cannot write"):
        write_results(tmp_path / "taken", *dataset_for(), make_detections(GUESSES))
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def assert_scored_or_refused(path, protocol):
    dataset, split = dataset_for(protocol)
    try:
        detections = read_results(path, dataset, split)
    except ResultsError as error:
        assert str(path) in str(error)
    else:
        assert 0 <= score(dataset, split, detections).figures["AP"] <= 100


SPLINTERS = st.sampled_from([*(b"%c" % byte for byte in b',;\n "-[]{}#.\0'), b"nan", b"1e308", b"null", b"9" * 30])
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 6), SPLINTERS | st.binary(max_size=3)), min_size=1, max_size=3
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["id", "name", "box"]), inner),
    max_leaves=6,
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("protocol", [*SUBMISSIONS, "coco"])
@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(edits=EDITS)
def test_damaged_files_give_only_our_errors(tmp_path_factory, protocol, edits):
    name, text = next(iter(SUBMISSIONS.get(protocol, {"results.json": json.dumps(RESULTS)}).items()))
    content = bytearray(text.encode())
    for where, removed, inserted in edits:
        start = int(where * len(content))
        content[start : start + removed] = inserted
    assert_scored_or_refused(save(tmp_path_factory.mktemp("damaged"), {name: bytes(content)}), protocol)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.sampled_from([*RESULTS[0], "file_name", "dtboxes", "images", "categories", "annotations"]), JSON_VALUES)
def test_any_json_value_gives_only_our_errors(tmp_path_factory, key, value):
    document = {"annotations": changed(**{key: value})} | ({} if key in RESULTS[0] else {key: value})
    assert_scored_or_refused(save_json(tmp_path_factory.mktemp("values"), document), "coco")
