"""The papers' presets, `--budget` and `damm profile`, from the command line."""

import re
import shlex
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from commands import damm
from torch.nn import functional
from toy_world import tiny_options

from damm.configs.errors import SettingsError
from damm.configs.loading import load_settings, parse_assignments
from damm.detector.model.network import Network
from damm.detector.model.sampling import weighted_rows
from damm.detector.profiling import flop_counter

PAGE = Path(__file__).parents[2] / "docs" / "papers.md"
NO_PRIORS = tiny_options(queries__appearance=False, queries__polygon=False)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("preset", "parameters", "gflops"), [("sq-r18", 20e6, 60), ("sq-r50", 43e6, 136)])
def test_sq_detr_has_the_papers_size(preset, parameters, gflops):
    settings = load_settings(preset, overrides={"backbone.pretrained": False})
    with torch.no_grad(), flop_counter() as counter:
        network = Network(settings, 80, 0).eval()
        network(torch.zeros(1, 3, 640, 640))
    assert sum(one.numel() for one in network.parameters()) == pytest.approx(parameters, rel=0.05)
    assert 0.9 * gflops < counter.get_total_flops() / 1e9 <= gflops


@pytest.mark.parametrize(
    ("work", "multiply_adds"),
    [
        (lambda: weighted_rows(torch.ones(1, 9, 5), torch.ones(3, 4, dtype=int), torch.ones(3, 4)), 3 * 4 * 5),
        (lambda: functional.grid_sample(torch.ones(1, 5, 8, 8), torch.ones(1, 3, 1, 2), align_corners=False), 15 * 5),
        (lambda: functional.scaled_dot_product_attention(*torch.ones(3, 1, 2, 7, 8)), 2 * 2 * 7 * 7 * 8),
    ],
)
def test_sampling_and_attention_are_counted(work, multiply_adds):
    with flop_counter() as counter:
        work()
    assert counter.get_total_flops() == 2 * multiply_adds


def test_profile_of_a_preset_downloads_nothing():
    found = damm("profile", "--preset", "base", "--size", 128, "--runs", 1, "--priors", 0, "--budget", "0.5", "--json")
    assert list(found["parts"]) == ["backbone", "encoder", "queries", "decoder"]
    assert found["live_queries"] == [320, 160, 160]
    untrained = load_settings(overrides={"backbone.pretrained": False})
    assert found["parameters"] == sum(one.numel() for one in Network(untrained, 80, 256).parameters())
    with torch.no_grad(), flop_counter() as counter:
        Network(untrained, 80, 256).eval().backbone(torch.zeros(1, 3, 128, 128))
    assert found["parts"]["backbone"]["gflops"] == counter.get_total_flops() / 1e9 < found["gflops"]
    assert found["latency_ms"] > found["parts"]["decoder"]["latency_ms"] > 0


def test_one_checkpoint_runs_at_any_budget(root, cache):
    trained, run = damm("train", root, *tiny_options(), "--json"), ["--model", "runs/toys/train"]
    assert damm("eval", root, *run, "--json")["AP"] == trained["AP"]
    assert damm("eval", root, *run, "--budget", "0.05", "--json")["AP"] < trained["AP"]
    profile = ["profile", *run, "--size", "128x96", "--runs", 1, "--batch", 2]
    assert "Live queries in each layer: 64, 32\n" in damm(*profile, "--budget", "0.5,layers=2")
    assert "worst case" in damm(*profile, "--budget", "score=0.5")
    on_image = damm(*profile, "--budget", "score=0.5", "--image", root / "val" / "1.png", "--json")
    assert on_image["live_queries"] == [14, 2, 2]
    with pytest.raises(SettingsError, match="--budget needs --model"):
        damm("eval", root, "--budget", "full")


@pytest.mark.parametrize("command", ["train", "run"])
def test_a_model_without_prior_queries_needs_no_cache(root, command, tmp_path):
    (root / "train" / "1.png").write_bytes((root / "train" / "1.png").read_bytes()[:900])
    trained = damm(command, root, *NO_PRIORS, "--json")
    assert trained["AP_priors_alone"] is None
    assert damm("eval", root, "--model", "runs/toys/train", "--json")["AP"] == trained["AP"]
    assert "priors" not in damm(command, root, *NO_PRIORS).partition("\n")[2]
    assert not (tmp_path / "runs/toys/cache").exists()


def test_the_pages_options_give_a_different_model_for_each_row():
    rows = re.findall(r"`(--preset [^`]+)`", PAGE.read_text())
    models = set()
    for row in set(rows):
        _, preset, *options = shlex.split(row)
        assert set(options[::2]) <= {"--set"}
        models.add(load_settings(preset, overrides=parse_assignments(options[1::2])).model_dump_json())
    assert len(models) == len(set(rows)) > 20


def test_each_equation_leads_to_its_function():
    places = re.findall(r"`([\w.]+)` in `([\w/]+\.py)`", (PAGE.parent / "method.md").read_text())
    assert len(places) >= 18
    for name, file in places:
        module = (file if "/" in file else f"detector/model/{file}").removesuffix(".py").replace("/", ".")
        assert callable(attrgetter(name)(import_module(f"damm.{module}")))
