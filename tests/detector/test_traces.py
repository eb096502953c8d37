import errno
import shutil
from itertools import pairwise

import h5py
import numpy as np
import pytest
import torch
from toy_world import tiny_settings

from damm.cache import content_key
from damm.configs.errors import RunError
from damm.detector import traces
from damm.detector.checkpoint import load_model, save_model
from damm.detector.evaluation import evaluate
from damm.detector.model.records import Outputs, Predictions, QueryKind
from damm.detector.traces import QUERY_KINDS, WITH_PRIORS, WITHOUT_PRIORS, StoredTraces
from damm.detector.tracing import trace
from damm.detector.training import train
from damm.pipeline.datasets import open_dataset


def keys_of(run, split="val"):
    return [content_key(sample.path) for sample in run.dataset.split(split)]


@pytest.mark.parametrize("mode", [WITH_PRIORS, WITHOUT_PRIORS])
def test_training_stores_the_very_detections_that_are_scored(run, mode):
    stored, split = StoredTraces(run.folder), run.dataset.split("val")
    evaluation = evaluate(run.dataset, run.cache if mode == WITH_PRIORS else None, load_model(run.folder))
    for key, size, found in zip(keys_of(run), split.sizes, evaluation.detections, strict=True):
        one = stored.get(mode, key)
        for name, values in vars(one.detections(size)).items():
            np.testing.assert_array_equal(values, getattr(found, name), strict=True)
        priors = len(run.cache[key]) if mode == WITH_PRIORS else 0
        assert [QUERY_KINDS[kind] for kind in one.kinds] == ["prior"] * priors + ["selected"] * 12 + ["learned"] * 2
        assert one.layer_sizes.tolist() == [round(share * (priors + 14)) for share in (1, 0.75, 0.5)]
        layers = np.split(np.arange(len(one.step_queries)), one.layer_sizes.cumsum())
        for steps, following in pairwise(layers[:3]):
            goes_on = np.isin(one.step_queries[steps], one.step_queries[following])
            assert goes_on.sum() == len(following)
            assert one.step_scores[steps][goes_on].min() >= one.step_scores[steps][~goes_on].max()


def test_padding_is_no_query():
    prior, padding, learned = QueryKind.PRIOR, QueryKind.PADDING, QueryKind.LEARNED
    kinds = (
        torch.tensor([[prior, padding, learned], [prior, prior, learned]]),
        torch.tensor([[learned, padding], [learned, prior]]),
    )
    layers = [Predictions(torch.zeros(*one.shape, 1), torch.full((*one.shape, 4), 0.5), one) for one in kinds]
    layers[1].logits[:, 1] = 3
    padded, full = trace(
        Outputs(layers, [], None, None, [torch.arange(3).expand(2, -1), torch.tensor([[2, 0], [2, 1]])], layers[1], []),
        9,
    )
    assert (padded.kinds.tolist(), padded.step_queries.tolist(), padded.found_queries.tolist()) == (
        [0, 2],
        [0, 1, 1],
        [1],
    )
    assert (full.layer_sizes.tolist(), full.found_queries.tolist()) == ([3, 2], [1, 2])


def test_evaluating_other_or_fewer_images_loses_nothing(run):
    model = load_model(run.folder)
    evaluate(open_dataset(run.dataset.root, limit=1), run.cache, model, run=run.folder)
    evaluate(run.dataset, None, model, split="train", run=run.folder / "model.safetensors")
    stored = StoredTraces(run.folder)
    assert all(stored.get(WITH_PRIORS, key) for key in keys_of(run))
    assert all(stored.get(WITHOUT_PRIORS, key) and not stored.get(WITH_PRIORS, key) for key in keys_of(run, "train"))


def test_a_folder_that_cannot_be_written_still_gives_scores(run, monkeypatch, caplog):
    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(traces, "published", refuse)  # permissions would not stop root
    assert evaluate(run.dataset, run.cache, load_model(run.folder), run=run.folder).scores == run.summary.with_priors
    assert "cannot be written" in caplog.text


def test_nothing_is_written_beside_a_checkpoint_on_its_own(run, tmp_path):
    path = tmp_path / "model.safetensors"
    shutil.copy(run.folder / path.name, path)
    evaluate(run.dataset, run.cache, load_model(path), run=path)
    assert list(tmp_path.iterdir()) == [path]


def test_traces_of_other_weights_are_not_shown(run):
    model = load_model(run.folder)
    next(model.network.parameters()).data += 1
    save_model(model, run.folder / "model.safetensors")
    assert not StoredTraces(run.folder).modes


def test_a_finished_run_gets_back_traces_that_are_damaged(run, caplog):
    for path in (run.folder / "traces").iterdir():
        path.write_bytes(path.read_bytes()[:999])
    assert not StoredTraces(run.folder).modes and "is damaged" in caplog.text
    train(run.dataset, run.cache, tiny_settings(), run.folder)
    assert StoredTraces(run.folder).modes == [WITH_PRIORS, WITHOUT_PRIORS]


def test_a_flipped_byte_and_a_newer_format_are_named(run):
    (path,) = run.folder.glob(f"traces/{WITH_PRIORS}-*")
    with h5py.File(path) as file:
        address = file["data/step_boxes"].id.get_chunk_info(0).byte_offset
    content = bytearray(path.read_bytes())
    content[address] ^= 1
    path.write_bytes(content)
    with pytest.raises(RunError, match="is damaged"):
        StoredTraces(run.folder).get(WITH_PRIORS, keys_of(run)[0])
    with h5py.File(shutil.copy(path, path.with_name("later.h5")), "r+") as file:
        file.attrs["format_version"] += 1
    with pytest.raises(RunError, match="newer damm"):
        StoredTraces(run.folder)
