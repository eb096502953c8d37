"""The detector's stages on CUDA against their CPU results. Precompute's and export's tests lie with their own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from toy_networks import CROWD, assert_same_answers, gradients_of, scene, shaken_network, trainer_of
from toy_world import tiny_settings

from damm.configs.settings import MachineSettings
from damm.detector.checkpoint import load_model
from damm.detector.engine import Engine
from damm.detector.evaluation import evaluate
from damm.detector.inputs.batches import collate
from damm.detector.prediction import Detector
from damm.detector.profiling import profile
from damm.detector.training import gradients, train
from damm.pipeline.hardware import find_hardware

pytestmark = pytest.mark.gpu

GPU = "cuda"
ON_CPU, ON_GPU = MachineSettings(device="cpu"), {"machine__device": GPU, "machine__workers": 2}
DENSE = {"decoder__attention": "dense", "encoder__kind": "deformable", "encoder__layers": 1}


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def batch():
    return collate([scene(0), scene(1, objects=CROWD[:40]), scene(2, objects=[]), scene(3, false_priors=30)])


def assert_near(found, expected, share):
    found, expected = (torch.cat([one.cpu().flatten() for one in named.values()]) for named in (found, expected))
    assert (found - expected).norm() < share * expected.norm()


@pytest.mark.parametrize("changes", [{}, DENSE])
def test_gradients(batch, changes):
    assert_near(gradients_of(trainer_of(**changes, **ON_GPU), batch), gradients_of(trainer_of(**changes), batch), 0.01)


def test_compiled_gradients(batch, caplog):
    trainer = trainer_of(decoder__layers=2, **ON_GPU)
    trainer.backpropagate.compile(whole=True, fullgraph=True)
    assert_near(gradients_of(trainer, batch), gradients_of(trainer_of(decoder__layers=2), batch), 0.01)
    assert "Going on without it" not in caplog.text


def test_only_the_matching_waits_for_the_gpu(batch, monkeypatch):
    def match_unwatched(*arguments):
        torch.cuda.set_sync_debug_mode("default")
        assigned = match(*arguments)
        torch.cuda.set_sync_debug_mode("error")
        return assigned

    trainer, match = trainer_of(machine__precision="auto", **ON_GPU), gradients.match
    trainer.train_on(batch)
    monkeypatch.setattr(gradients, "match", match_unwatched)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.train_on(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.step == 2


def test_a_step_that_does_not_fit_is_split(batch, caplog):
    caplog.set_level("INFO", "damm")
    trainer, large = trainer_of(**ON_GPU), batch._replace(images=batch.images.repeat(1, 1, 12, 12))
    trainer.train_on(large)  # cuDNN tries out workspaces in the first
    torch.cuda.reset_peak_memory_stats()
    trainer.train_on(large)
    allowed = 0.6 * torch.cuda.max_memory_allocated() / torch.cuda.get_device_properties(0).total_memory
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(allowed)
    try:
        trainer.train_on(large)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Memory ran out" in caplog.text and not trainer.count_skipped()


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_training_then_evaluation(dataset, cache, tmp_path, precision):
    settings = tiny_settings(machine__precision=precision, train__steps=30, **ON_GPU)
    summary = train(dataset, cache, settings, tmp_path / "run")
    on_cpu = evaluate(dataset, cache, load_model(tmp_path / "run"), machine=ON_CPU).scores
    assert on_cpu.figures["AP"] == pytest.approx(summary.with_priors.figures["AP"], abs=1)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_train_as_one_cpu_does(dataset, cache, tmp_path):
    recipe = {"train__batch_size": 4, "train__freeze_norms": True, "train__learning_rate": 1e-4}
    both, alone = (
        train(dataset, cache, tiny_settings(**recipe, machine__device=device), tmp_path / name)
        for name, device in (("both", "cuda:0,cuda:1"), ("alone", "cpu"))
    )
    assert_near(*(dict(load_model(one.folder).network.named_parameters()) for one in (both, alone)), 1e-3)


@pytest.mark.parametrize(
    ("changes", "compile"), [({}, False), (DENSE, False), ({"decoder__budget": "adaptive"}, False), ({}, True)]
)
def test_cuda_graphs_answer_each_call_for_itself(changes, compile, caplog):
    network, hardware = shaken_network(**changes), find_hardware(MachineSettings(device=GPU, precision="float32"))
    engine = Engine(network, hardware, compile)
    groups = [[scene(0)], [scene(1, false_priors=40)], [scene(2)]] + [[scene(3), scene(4)]] * (not compile)
    batches = [collate(group) for group in groups]
    with ThreadPoolExecutor(2) as pool:
        answers = [engine(*batches[0].to(hardware.device)[:2])]
        answers += pool.map(lambda one: engine(*one.to(hardware.device)[:2]), batches[1:])
    for found, (images, priors, _) in zip(answers, batches, strict=True):
        assert_same_answers(found, network.answer(images, priors), 1e-3)
    assert "Going on without it" not in caplog.text


@pytest.mark.parametrize(("precision", "pixels"), [("float32", 0.05), ("auto", 2), ("float16", 2)])
def test_prediction(run, precision, pixels):
    options, paths = {"cache": run.cache.folder, "threshold": 0.15}, run.dataset.split("val").paths.tolist()
    expected = Detector(run.folder, device="cpu", **options)(paths)
    for found, wanted in zip(
        Detector(run.folder, device=GPU, precision=precision, **options)(paths), expected, strict=True
    ):
        assert np.abs(found.boxes - wanted.boxes[0]).max(1).min() < pixels


def test_profiling(run):
    on_cpu, on_gpu = (
        profile(load_model(run.folder), (128, 96), machine=one) for one in (ON_CPU, MachineSettings(device=GPU))
    )
    assert on_gpu.live_queries == on_cpu.live_queries
    assert on_gpu.total.gflops == pytest.approx(on_cpu.total.gflops, rel=0.05)
