import json
import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import toy_world
from compare import app
from comparison import ours
from comparison.priors import PriorSource
from comparison.running import run_trial

from damm.configs.errors import DammError, SettingsError
from damm.detector.evaluation import evaluate
from damm.pipeline.prior_maker import PriorMaker


@pytest.fixture
def compare(root, cache, tmp_path):
    def run(*options):
        shared = [root, "--cache", cache.folder, "--out", tmp_path / "out", "--threads", 1, "--points", 2]
        app(
            [*map(str, [*shared, *options]), *toy_world.tiny_options(machine__save_seconds=0, input__size="[64,64]")],
            standalone_mode=False,
        )

    return run


def pause_then_stop(out):
    deadline = time.monotonic() + 120
    while not list(out.glob("arms/default-*/seed-0/run/state.pt")):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    (arm,) = [process for process in multiprocessing.active_children() if process.name == "default, seed 0"]
    os.kill(arm.pid, signal.SIGSTOP)
    time.sleep(1.3)
    for number in (signal.SIGCONT, signal.SIGTERM):
        os.kill(arm.pid, number)


def test_a_stopped_comparison_continues_and_runs_nothing_twice(compare, dataset, cache, tmp_path):
    out, options = tmp_path / "out", ["priors-alone", "default", "rt-detr-coco", "--steps", 6]
    with ThreadPoolExecutor() as pool, pytest.raises(DammError, match="above: default, seed 0"):
        pool.submit(pause_then_stop, out)
        compare(*options, "--precompute-seconds", 700, "--jobs", 2)
    (table,) = out.glob("*.md")
    assert "default has not finished seed 0" in table.read_text()
    assert "rt-detr-coco was not run" in table.read_text()
    (usage,) = out.glob("arms/default-*/seed-0/usage.json")
    ((since, to),) = json.loads(usage.read_text())["pauses"]
    assert to - since >= 1.3

    (finished,) = out.glob("arms/*/*/result.json")
    written = finished.stat().st_mtime_ns
    compare(*options)
    assert finished.stat().st_mtime_ns == written
    priors, default = json.loads(table.with_suffix(".json").read_text())["rows"]
    assert priors["ap"]["mean"] == evaluate(dataset, cache).scores.figures["AP"]
    assert (priors["precompute_seconds"], default["precompute_seconds"]) == (300, 700)
    assert [point["step"] for point in default["seeds"]["0"]["curve"]] == [3, 6]
    assert 0 < default["training_seconds"]["mean"] < json.loads(usage.read_text())["seconds"]
    assert default["peak_mb"]["mean"] > 100


def test_a_given_cache_is_not_free(compare):
    with pytest.raises(SettingsError, match="--precompute-seconds"):
        compare("default")


def test_holding_out_needs_no_validation_image(compare, root, capsys):
    for image in (root / "val").iterdir():
        image.write_bytes(b"no image")
    compare("priors-alone", "--hold-out", "--precompute-seconds", 7)
    assert "trained on 3 images, scored on 1 held-out training images" in capsys.readouterr().out


def test_minutes_become_steps_at_the_pace_after_warming_up(trial_of, monkeypatch):
    monkeypatch.setattr(ours, "_TIMED_EVERY", 1)
    monkeypatch.setattr(ours, "read_curve", lambda *_: ({step: 100 + 20 * step for step in range(9)}, []))
    trial = trial_of("a train.minutes=1 decoder.layers=1 input.size=[64,64]")
    run_trial(trial, "code")
    assert trial.entry.results()[0].final.step == 3


def test_filling_a_cache_in_pieces_adds_up(dataset, tiny, tmp_path):
    settings = toy_world.tiny_settings(proposer__model=tiny("detr"), segmenter__model="none", tiling__mode="never")
    source = PriorSource(PriorMaker(dataset.classes, settings).variant, tmp_path)
    (tmp_path / "usage.json").write_text('{"seconds": 7000}')
    assert not source.is_filled_for("toys")
    source.fill(dataset, "toys", settings)
    assert source.is_filled_for("toys")
    assert not source.is_filled_for("others")
    assert 3000 < source.seconds_for(3) < 3100
