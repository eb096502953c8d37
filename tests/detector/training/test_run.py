import json
import multiprocessing
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_world import fill_cache, store, tiny_settings, write_dataset

from damm.cache import content_key
from damm.cache.files import locked
from damm.configs.errors import CacheError, DammError, ModelError, RunError
from damm.detector.checkpoint import load_model
from damm.detector.evaluation import evaluate
from damm.detector.inputs.uncached import no_priors
from damm.detector.model.network import Network
from damm.detector.training import plan, train
from damm.detector.training.trainer import Trainer
from damm.pipeline.datasets import open_dataset


def after_each_step(monkeypatch, action):
    train_on = Trainer.train_on

    def wrapped(self, batch):
        losses = train_on(self, batch)
        action(self)
        return losses

    monkeypatch.setattr(Trainer, "train_on", wrapped)


def assert_same_model(first, second):
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (first, second)), rtol=0, atol=0)


def test_a_tiny_model_overfits_a_few_images(dataset, cache, tmp_path):
    still = {"augment__flip": 0, "augment__zoom": (1, 1), "augment__mosaic": 0, "augment__colour": 0}
    recipe = {"train__steps": 250, "train__batch_size": 4, "train__learning_rate": 3e-3, "train__backbone_rate": 1}
    train(dataset, cache, tiny_settings(**still, **recipe), tmp_path / "run")
    model = load_model(tmp_path / "run")
    alone, with_priors, without = (
        evaluate(dataset, *given, split="train").scores.figures["AP"]
        for given in ([cache], [cache, model], [None, model])
    )
    assert alone < 65
    assert with_priors > 85
    assert without > 75


@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_then_resume_equals_an_unbroken_run(dataset, cache, tmp_path, monkeypatch, workers):
    train(dataset, cache, tiny_settings(train__steps=8), tmp_path / "unbroken")
    settings, steps = tiny_settings(train__steps=8, machine__workers=workers), []
    after_each_step(
        monkeypatch, lambda one: steps.append(one.step) or one.step != 3 or os.kill(os.getpid(), signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        train(dataset, cache, settings, tmp_path / "resumed")
    with pytest.raises(ModelError, match="continues a stopped run"):
        load_model(tmp_path / "resumed")
    train(dataset, cache, settings, tmp_path / "resumed")
    assert steps == list(range(1, 9))
    assert_same_model(tmp_path / "unbroken", tmp_path / "resumed")


def test_a_finished_run_only_reports_and_leaves_curves(dataset, cache, tmp_path, monkeypatch):
    first = train(dataset, cache, tiny_settings(train__steps=12), tmp_path / "run")
    curves = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [point.step for point in curves.Scalars("loss/total")] == [10, 12]
    assert [point.step for point in curves.Scalars("time/training_seconds")] == [6, 10, 12]
    assert curves.Scalars("validation/AP_with_priors")[-1].value == pytest.approx(first.with_priors.figures["AP"])
    after_each_step(monkeypatch, lambda _: pytest.fail("it trained again"))
    assert train(dataset, cache, tiny_settings(train__steps=12, machine__workers=1), tmp_path / "run") == first
    assert evaluate(dataset, cache, load_model(tmp_path / "run")).scores == first.with_priors


def test_a_run_is_never_overwritten(dataset, root, cache, tmp_path):
    run = tmp_path / "run"
    train(dataset, cache, tiny_settings(), run)
    before = (run / "model.safetensors").read_bytes()
    with pytest.raises(RunError, match=r"train\.seed was 0, and is now 1"):
        train(dataset, cache, tiny_settings(train__seed=1), run)
    with pytest.raises(RunError, match="the priors were"):
        train(dataset, fill_cache(cache.folder, root, "b"), tiny_settings(), run)
    path = root / "annotations" / "instances_train.json"
    labels = json.loads(path.read_text())
    labels["annotations"][0]["bbox"][2] += 1
    path.write_text(json.dumps(labels))
    with pytest.raises(RunError, match="labels differ"):
        train(open_dataset(root), cache, tiny_settings(), run)
    (run / "run.json").unlink()
    with pytest.raises(RunError, match="holds a model"):
        train(dataset, cache, tiny_settings(), run)
    assert (run / "model.safetensors").read_bytes() == before


def test_a_run_that_never_saved_gives_way_to_a_smaller_one(dataset, cache, tmp_path, monkeypatch):
    encode = Network.encode

    def greedy(self, images):
        if images.shape[3] > 256:
            torch.empty(2**57)
        return encode(self, images)

    monkeypatch.setattr(Network, "encode", greedy)
    with pytest.raises(DammError, match=r"out of memory.*input\.max_pixels"):
        train(dataset, cache, tiny_settings(input__size=(288, 96)), tmp_path / "run")
    assert train(dataset, cache, tiny_settings(), tmp_path / "run").steps == 4


def test_a_failure_leaves_no_worker_behind(dataset, cache, tmp_path, monkeypatch):
    monkeypatch.setattr("damm.detector.inference.decode", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        train(dataset, cache, tiny_settings(machine__workers=1), tmp_path / "run")
    assert caught.traceback and not multiprocessing.active_children()


def test_a_budget_that_holds_no_step_is_refused(dataset, cache, tmp_path):
    with pytest.raises(DammError, match="Allow more"):
        train(dataset, cache, tiny_settings(train__steps=None, train__minutes=1e-9), tmp_path / "run")


def test_a_cached_image_labelled_at_another_size_is_skipped(root, cache, tmp_path, caplog):
    path = root / "annotations" / "instances_train.json"
    labels = json.loads(path.read_text())
    labels["images"][1]["width"] = 500
    path.write_text(json.dumps(labels))
    assert train(open_dataset(root), cache, tiny_settings(), tmp_path / "run").steps == 4
    assert "2.png: is 128x96 pixels" in caplog.text


def test_a_cache_without_any_prior_gives_a_model_that_takes_none(dataset, root, tmp_path):
    empty = store(tmp_path / "empty", dict.fromkeys(map(content_key, root.rglob("*.png")), no_priors(2, 8)))
    summary = train(dataset, empty, tiny_settings(), tmp_path / "run")
    assert summary.priors_alone is None and load_model(summary.folder).card.priors is None
    assert train(dataset, empty, tiny_settings(), tmp_path / "run") == summary


def test_a_run_folder_is_locked(dataset, cache, tmp_path):
    with locked(tmp_path / "run"), pytest.raises(DammError, match="Another process"):
        train(dataset, cache, tiny_settings(), tmp_path / "run")


def test_minutes_become_steps_once(dataset, cache, tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def two_seconds_pass(one):
        clock[0] += 2
        if one.step == 12 and one.steps < 100:
            os.kill(os.getpid(), signal.SIGINT)

    after_each_step(monkeypatch, two_seconds_pass)
    settings = tiny_settings(train__steps=None, train__minutes=1)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, cache, settings, tmp_path / "timed")
    monkeypatch.setattr(plan, "_time_a_step", lambda *_: pytest.fail("it calibrated again"))
    steps = train(dataset, cache, settings, tmp_path / "timed").steps
    assert 54 <= clock[0] <= 60
    monkeypatch.undo()
    train(dataset, cache, tiny_settings(train__steps=steps), tmp_path / "counted")
    assert_same_model(tmp_path / "timed", tmp_path / "counted")


def poison(monkeypatch, is_bad):
    decode, calls = Network.decode, []

    def poisoned(network, *given):
        outputs = decode(network, *given)
        calls.extend([None] * network.training)
        if network.training and is_bad(len(calls)):
            first = outputs.layers[0]
            outputs.layers[0] = first._replace(logits=first.logits * torch.inf, boxes=first.boxes * torch.nan)
        return outputs

    monkeypatch.setattr(Network, "decode", poisoned)


def test_a_bad_step_is_skipped_and_counted(dataset, cache, tmp_path, monkeypatch, caplog):
    poison(monkeypatch, lambda step: step == 2)
    train(dataset, cache, tiny_settings(), tmp_path / "run")
    assert "1 of 4 steps were skipped" in caplog.text
    assert all(one.isfinite().all() for one in load_file(tmp_path / "run" / "model.safetensors").values())


def test_repeated_bad_steps_stop_the_run(dataset, cache, tmp_path, monkeypatch):
    poison(monkeypatch, lambda _: True)
    with pytest.raises(RunError, match="NaN or infinite for 25 steps"):
        train(dataset, cache, tiny_settings(train__steps=99), tmp_path / "run")


def test_an_uncached_image_is_refused_and_an_unreadable_one_is_missed(root, cache, tmp_path):
    whole = evaluate(open_dataset(root), cache).scores
    (root / "train" / "1.png").write_bytes(b"broken")
    (root / "val" / "1.png").unlink()
    summary = train(open_dataset(root), cache, tiny_settings(), tmp_path / "run")
    assert summary.with_priors.images == 3
    assert summary.priors_alone.recall.overall < whole.recall.overall
    larger = open_dataset(write_dataset(tmp_path / "larger", train=9))
    with pytest.raises(CacheError, match="lacks 2 of the 9 train images"):
        train(larger, cache, tiny_settings(), tmp_path / "other")


def test_a_checkpoint_stands_alone(dataset, cache, root, tmp_path):
    summary = train(dataset, cache, tiny_settings(input__size=(64, 160)), tmp_path / "run")
    shutil.move(tmp_path / "run" / "model.safetensors", tmp_path / "alone.safetensors")
    shutil.rmtree(tmp_path / "run")
    shutil.rmtree(cache.folder)
    model = load_model(tmp_path / "alone.safetensors")
    assert (model.card.classes, model.card.category_ids, model.card.canvas) == (("red", "blue"), (7, 90), (64, 160))
    assert np.shape([model.card.thresholds, model.card.thresholds_without_priors]) == (2, 2)
    assert evaluate(dataset, model=model).scores == summary.without_priors
    with pytest.raises(ModelError, match="not a whole damm checkpoint"):
        load_model(root / "val" / "1.png")
