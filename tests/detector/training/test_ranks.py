"""Several CPU ranks against one process."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import rank_script
import torch
from commands import TORCHRUN
from safetensors.torch import load_file
from toy_world import tiny_options, tiny_settings

from damm.configs.errors import SettingsError
from damm.detector.checkpoint import load_model
from damm.detector.evaluation import evaluate
from damm.detector.team import Team
from damm.detector.traces import WITH_PRIORS, StoredTraces
from damm.detector.training import train
from damm.detector.training.trainer import Trainer
from damm.pipeline.cached_split import image_keys

DAMM = Path(sys.executable).with_name("damm")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
RECIPE = {"train__steps": 24, "train__batch_size": 3, "train__freeze_norms": True, "train__learning_rate": 1e-4}


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def under_torchrun(folder, *command):
    folder.mkdir()
    ranks = subprocess.run([*TORCHRUN, rank_script.__file__, folder, *command, "--json"], **PIPES)
    assert ranks.returncode == 0, ranks.stderr
    return json.loads(ranks.stdout), ranks.stderr


def weights(tensors):
    """A softmax ignores a shift of all its keys, so Adam moves those by rounding errors alone."""
    kept = (one for name, one in sorted(tensors.items()) if one.is_floating_point() and not name.endswith("key.bias"))
    return torch.cat([one.flatten() for one in kept])


def test_a_run_moves_from_two_devices_to_one_to_torchrun_and_ends_as_one_process_does(
    root, dataset, cache, tmp_path, monkeypatch
):
    run, settings = tmp_path / "run", tiny_settings(**RECIPE)
    command = ["train", root, "--cache", cache.folder, "--out", run, "--preset", "small", *tiny_options(**RECIPE)]
    saving = ["--device", "cpu,cpu", "--set", "machine.save_seconds=0"]
    process = subprocess.Popen([DAMM, *command, *saving], **PIPES)
    while process.poll() is None and not (run / "state.pt").exists():
        pass
    process.terminate()
    errors = process.communicate()[1]
    assert process.returncode == 143 and "2 cpu ranks" in errors and "Saved at step" in errors, errors
    assert "Traceback" not in errors

    train_on = Trainer.train_on
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_on", lambda *step: os.kill(os.getpid(), signal.SIGINT) or train_on(*step))
        train(dataset, cache, settings, run)
    scores, errors = under_torchrun(tmp_path / "ranks", *command)
    assert errors.count("Continuing from step") == 1 and "Traceback" not in errors

    alone, model = train(dataset, cache, settings, tmp_path / "alone"), load_model(run)
    torch.manual_seed(0)
    start = weights(model.card.build_network().state_dict())
    shared, single = (weights(load_file(one / "model.safetensors")) for one in (run, alone.folder))
    assert (shared - single).norm() < 0.01 * (single - start).norm()

    # Three validation images on two ranks.
    assert scores.items() >= evaluate(dataset, cache, model).scores.as_json().items()
    assert StoredTraces(run).cover(WITH_PRIORS, image_keys(dataset.split("val").paths, "val"))

    first, second = (torch.load(tmp_path / "ranks" / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    expected = rank_script.outcomes(Team())
    for case in ("pruned", "unpruned"):
        for part in ("gradients", "losses"):
            torch.testing.assert_close(first[case][part], expected[case][part], atol=2e-4, rtol=2e-3)


def test_two_devices_agree_on_a_timed_plan_with_a_grown_batch(dataset, cache, tmp_path):
    settings = tiny_settings(train__steps=None, train__minutes=0.15, train__base_batch=1, machine__device="cpu,cpu")
    summary = train(dataset, cache, settings, tmp_path / "run")
    plan = json.loads((tmp_path / "run" / "run.json").read_text())
    assert (plan["batch_size"], plan["learning_rate"]) == (2, pytest.approx(1e-3 * 2**0.5))
    assert evaluate(dataset, cache, load_model(summary.folder)).scores == summary.with_priors


def test_a_ranks_error_reaches_the_user(dataset, cache, tmp_path):
    with pytest.raises(SettingsError, match="Allow more"):
        settings = tiny_settings(train__steps=None, train__minutes=1e-9, machine__device="cpu,cpu")
        train(dataset, cache, settings, tmp_path / "run")
