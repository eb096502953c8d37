"""However a job is stopped or shared out, the cache ends up as one clean run leaves it."""

import errno
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import TORCHRUN
from toy_world import assert_same_priors, tiny_options, tiny_settings, write_dataset

from damm.cache import PriorCache, content_key
from damm.configs.errors import DammError, ModelError
from damm.pipeline.datasets import open_dataset
from damm.pipeline.precompute import precompute

DAMM = Path(sys.executable).with_name("damm")
IMAGES = 120


class Job:
    def __init__(self, folder, **changes):
        self.changes = changes | {"proposer__max_priors": 3, "tiling__mode": "never", "machine__save_seconds": 0}
        self.changes |= {"machine__prior_batch": 2, "machine__prior_threads": 1}
        self.root = write_dataset(folder / "toys", train=IMAGES - 1, val=1)
        self.dataset, self.settings = open_dataset(self.root), tiny_settings(**self.changes)
        self.clean = precompute(self.dataset, self.settings, folder / "clean").cache

    def arguments(self, cache, root=None):
        return ["precompute", root or self.root, "--cache", cache, "--json", *tiny_options(**self.changes)]

    def assert_as_clean(self, folder):
        cache = PriorCache(folder)
        for key in map(content_key, self.root.rglob("*.png")):
            assert_same_priors(cache[key], self.clean[key])
        assert not list(folder.rglob("*.partial"))


@pytest.fixture(scope="module")
def job(tiny, tmp_path_factory):
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")  # as under torchrun; threads that share a sum may round it otherwise
        torch.set_num_threads(1)
        yield Job(tmp_path_factory.mktemp("job"), proposer__model=tiny("detr"), segmenter__model=tiny("sam2"))
    torch.set_num_threads(threads)


def shard_count(folder):
    return len(list(folder.glob("*/*.h5")))


def wait_for_a_shard(folder, is_running):
    before = shard_count(folder)
    while is_running() and shard_count(folder) == before:
        time.sleep(0.001)


def test_twenty_kills_and_a_last_run_give_the_priors_of_one_clean_run(job, tmp_path):
    context, random = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    models = ["detr.modeling_detr", "detr.image_processing_detr", "sam2.modeling_sam2", "sam2.image_processing_sam2"]
    context.set_forkserver_preload(["damm.pipeline.precompute", *(f"transformers.models.{one}" for one in models)])
    for kill in range(20):
        process = context.Process(target=precompute, args=(job.dataset, job.settings, tmp_path))
        process.start()
        if kill % 4:  # the others land while it starts up
            wait_for_a_shard(tmp_path, process.is_alive)
        time.sleep(random.uniform(0, 0.01 if kill % 4 else 0.1))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    last = precompute(job.dataset, job.settings, tmp_path)
    assert last.reused >= 10 and last.computed > 0 and last.failed == 0
    job.assert_as_clean(tmp_path)


def test_two_devices_stop_on_sigterm_and_two_ranks_continue(job, tmp_path):
    cache, root = tmp_path / "cache", shutil.copytree(job.root, tmp_path / "toys")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([DAMM, *job.arguments(cache), "--device", "cpu,cpu"], **options, process_group=0)
    wait_for_a_shard(cache, lambda: process.poll() is None)
    os.killpg(process.pid, signal.SIGTERM)  # Slurm signals every process of a job
    errors = process.communicate()[1]  # ends only once the workers have let go of the pipe
    assert process.returncode == 143 and "Traceback" not in errors, errors

    # The rank that meets this image must not get the other one stopped. Its size gives it a batch of its own.
    labels = json.loads((root / "annotations/instances_val.json").read_text())
    labels["images"].append({"id": 2, "file_name": "broken.png", "width": 9, "height": 9})
    (root / "annotations/instances_val.json").write_text(json.dumps(labels))
    (root / "val/broken.png").write_bytes(b"not a picture")
    ranks = subprocess.run([*TORCHRUN, "--no-python", DAMM, *job.arguments(cache, root)], **options)
    summary = json.loads(ranks.stdout)
    assert ranks.returncode == 1 and "broken.png" in ranks.stderr and "one of 2 ranks" in ranks.stderr
    assert (summary["failed"], summary["computed"] + summary["reused"], summary["priors"]) == (1, IMAGES, 3 * IMAGES)
    assert summary["reused"] > 0 and summary["computed"] > IMAGES / 2
    job.assert_as_clean(cache)


def test_a_workers_error_reaches_the_user(job, tiny, tmp_path):
    settings = tiny_settings(**job.changes | {"segmenter__model": tiny("detr"), "machine__device": "cpu,cpu"})
    with pytest.raises(ModelError, match="not SAM or SAM 2"):
        precompute(open_dataset(job.root, limit=1), settings, tmp_path)


def test_a_worker_that_dies_is_named(job, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(DammError, match="process for cpu ended early, with status 1"):
        precompute(job.dataset, tiny_settings(**job.changes, machine__device="cpu,cpu"), tmp_path)


def test_a_full_disk_keeps_what_was_stored(job, tmp_path, monkeypatch):
    def fsync(_):
        if shard_count(tmp_path) >= 2 * IMAGES // 4 + 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        precompute(job.dataset, job.settings, tmp_path)
    assert precompute(job.dataset, job.settings, tmp_path).reused == IMAGES // 2
    job.assert_as_clean(tmp_path)


def test_a_damaged_shard_is_named_and_redone(job, tmp_path, caplog):
    cache = shutil.copytree(job.clean.folder, tmp_path / "cache")
    shard = next(cache.glob("proposals-*/*.h5"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    assert precompute(job.dataset, job.settings, cache).computed == 2
    assert f"{shard} is damaged" in caplog.text
    job.assert_as_clean(cache)


def test_ranks_that_cannot_meet_get_a_message(job, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(DammError, match="Start them with torchrun"):
        precompute(job.dataset, job.settings, tmp_path)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_all_gpus_store_what_one_stores(job, tmp_path):
    one, every = (
        precompute(job.dataset, tiny_settings(**job.changes, machine__device=name), tmp_path / str(number)).cache
        for number, name in enumerate(("cuda:0", "auto"))
    )
    for key in map(content_key, job.root.rglob("*.png")):
        assert_same_priors(one[key], every[key])
