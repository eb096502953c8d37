import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from commands import damm
from toy_world import store, tiny_options, variant

from damm.cache import Polygons, Priors, Proposals, content_key, list_variants
from damm.configs.errors import DatasetError, RunError, SettingsError

MAIN = "from damm.cli.main import main; main()"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(*arguments, code=MAIN):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def modules_loaded_by(*arguments):
    process = start(*arguments, code=f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {MAIN}")
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return set(output.splitlines()[-1].split())


def test_the_stages_find_each_other_unasked(root, tiny, tmp_path):
    models = ["--proposer", tiny("detr"), "--segmenter", tiny("sam2"), "--classes", "blue", "--device", "cpu"]
    models += ["--set", "tiling.mode=never"]
    filled = damm("precompute", root, *models, "--json")
    assert filled.items() >= {"images": 7, "computed": 7, "reused": 0, "failed": 0, "priors": 70}.items()
    trained = damm("train", root / "annotations" / "..", *tiny_options(), "--json")
    assert (trained["protocol"], list(trained["per_class"]), trained["steps"]) == ("coco", ["blue"], 4)
    assert damm("eval", root, "--json")["AP"] == trained["AP_priors_alone"]
    assert damm("eval", root, "--model", "runs/toys/train", "--out", "found", "--json")["AP"] == trained["AP"]
    assert {row["category_id"] for row in json.loads((tmp_path / "found/detections.json").read_text())} == {90}
    assert "6 pictures in out" in damm("inspect", root, "--out", "out", "--limit", 3)
    table = damm("run", root, *models, *tiny_options())
    assert all(f"\n{row} " in table for row in ("priors alone", "model with priors", "model without priors"))


def test_run_refuses_another_runs_folder_before_it_precomputes(root, cache, tiny):
    damm("train", root, *tiny_options())
    with pytest.raises(RunError, match="the priors were"):
        damm("run", root, "--proposer", tiny("detr"), "--segmenter", tiny("sam2"), *tiny_options())
    assert list_variants(cache.folder) == [cache.variant]


def test_eval_gives_the_same_score_from_the_files_that_it_wrote(root, cache):
    trained = damm("train", root, *tiny_options(), "--json")
    for flags, key in (([], "AP"), (["--without-priors"], "AP_without_priors")):
        assert (
            damm("eval", root, "--model", "runs/toys/train", *flags, "--out", "found", "--json")["AP"] == trained[key]
        )
        assert damm("eval", root, "--results", "found/detections.json", "--json")["AP"] == pytest.approx(trained[key])
    assert trained["AP"] > trained["AP_without_priors"]


def test_eval_never_overwrites_the_results_that_it_reads(root, cache, tmp_path):
    damm("eval", root, "--out", "found")
    before = (tmp_path / "found/detections.json").read_bytes()
    with pytest.raises(SettingsError, match="would overwrite"):
        damm("eval", root, "--results", "found/detections.json", "--out", "found", "--limit", 1)
    assert (tmp_path / "found/detections.json").read_bytes() == before


def test_an_unlabelled_split_is_predicted(root, cache, tmp_path):
    damm("train", root, *tiny_options())
    shutil.copytree(root / "val", root / "test")
    labels = json.loads((root / "annotations/instances_val.json").read_text())
    del labels["annotations"]
    (root / "annotations/image_info_test.json").write_text(json.dumps(labels))
    with pytest.raises(DatasetError, match="no labels"):
        damm("eval", root, "--split", "test", "--model", "runs/toys/train")
    damm("eval", root, "--split", "test", "--model", "runs/toys/train", "--out", "all")
    damm("eval", root, "--split", "test", "--results", "all/detections.json", "--limit", 2, "--out", "some")
    for folder, images in (("all", {1, 2, 3}), ("some", {1, 2})):
        assert {row["image_id"] for row in json.loads((tmp_path / folder / "detections.json").read_text())} == images


def test_a_model_of_visible_boxes_is_scored_against_visible_boxes(root, tmp_path):
    crowd = tmp_path / "crowd"
    (crowd / "Images").mkdir(parents=True)
    person = {"tag": "person", "fbox": [10, 10, 40, 80], "vbox": [10, 10, 40, 30]}
    for split in ("train", "val"):
        shutil.copy(root / split / "1.png", crowd / "Images" / f"{split}.png")
        (crowd / f"annotation_{split}.odgt").write_text(json.dumps({"ID": split, "gtboxes": [person]}))
    boxes = np.array([[10, 10, 50, 40]], np.float32)
    proposals = Proposals(boxes, np.ones((1, 1), np.float32), np.ones((1, 8), np.float16))
    priors = Priors(proposals, Polygons.from_rings([[]], [0], boxes))
    records = dict.fromkeys(map(content_key, crowd.rglob("*.png")), priors)
    store(tmp_path / "runs/crowd/cache", records, variant(classes=("person",)))
    damm("train", crowd, "--format", "crowdhuman-visible", *tiny_options())
    scoring = ["eval", crowd, "--model", "runs/crowd/train", "--protocol", "coco", "--json"]
    assert damm(*scoring)["AP50"] == pytest.approx(100)
    assert damm(*scoring, "--format", "crowdhuman")["AP50"] < 50


def test_the_demo_ends_with_the_table_and_the_pictures(tiny, tmp_path):
    models = ["--proposer", tiny("owl"), "--segmenter", tiny("sam2"), "--set", "proposer.max_priors=3"]
    output = damm("demo", *models, *tiny_options())
    assert "model without priors" in output and "helmet" in output
    assert len(list(tmp_path.glob("runs/demo/pictures/val/*.jpg"))) == 8


def test_training_loads_no_proposer_or_segmenter(root, cache):
    loaded = modules_loaded_by("train", root, *tiny_options())
    assert "damm.detector.training.loop" in loaded
    assert not loaded & {"transformers", "damm.pipeline.proposers", "damm.pipeline.segmenter"}


def test_help_loads_nothing_heavy():
    assert not modules_loaded_by("--help") & {"torch", "numpy", "pydantic", "h5py", "PIL"}


@pytest.mark.parametrize("command", ["eval", "check"])
def test_looking_at_data_and_priors_needs_no_torch(root, cache, command):
    assert "torch" not in modules_loaded_by(command, root)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval", "toys"], "Run `damm precompute` first"),
        (["inspect", "nowhere"], "nowhere"),
        (["precompute", "toys", "--set", "proposer.treshold=1"], "Did you mean 'proposer.threshold'"),
        (["precompute", "toys", "--prompt", "red"], "needs a class and a phrase"),
    ],
)
def test_bad_input_gets_one_message(root, arguments, message):
    process = start(*arguments)
    output, errors = process.communicate()
    assert (process.returncode, output) == (1, "")
    assert errors.startswith("Error: ") and message in errors and "Traceback" not in errors


def test_a_run_survives_sigterm_and_a_kill_exactly(root, cache, tmp_path):
    arguments = ["train", root, *tiny_options(train__steps=40, machine__save_seconds=0)]
    state = tmp_path / "broken" / "state.pt"
    for number, status in ((signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        saved = state.exists() and state.stat().st_mtime_ns
        process = start(*arguments, "--out", "broken")
        while process.poll() is None and (state.exists() and state.stat().st_mtime_ns) == saved:
            time.sleep(0.01)
        process.send_signal(number)
        errors = process.communicate()[1]
        assert process.returncode == status and "Traceback" not in errors, errors
    assert "Continuing from step" in errors
    for out in ("broken", "unbroken"):
        damm(*arguments, "--out", out)
    assert (tmp_path / "broken/model.safetensors").read_bytes() == (
        tmp_path / "unbroken/model.safetensors"
    ).read_bytes()
