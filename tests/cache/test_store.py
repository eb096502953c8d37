import errno
import fcntl
import json
import multiprocessing
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from PIL import Image
from toy_world import assert_same_priors, colour_priors, draw_image, store, tiny_settings, variant

from damm.cache import PriorCache, choose_variant
from damm.cache.files import locked
from damm.cache.shards import write_shard
from damm.cache.store import CacheWriter, holding
from damm.configs.errors import CacheError, DammError
from damm.configs.loading import load_settings


@pytest.fixture
def records():
    random = np.random.default_rng(0)
    images = [Image.new("RGB", (9, 9)), *(draw_image(random)[0] for _ in range(5))]
    return {f"{number:032x}": colour_priors(image, false_priors=number % 2) for number, image in enumerate(images)}


@pytest.mark.parametrize(("save_seconds", "shards"), [(60, 2), (0, 12)])
def test_priors_come_back_unchanged(tmp_path, records, save_seconds, shards):
    cache = store(tmp_path, records, save_seconds=save_seconds)
    assert len(list(tmp_path.glob("*/*.h5"))) == shards
    assert len(cache["0" * 32]) == 0
    for key, priors in records.items():
        assert_same_priors(cache[key], priors)


def test_an_uncached_image_is_not_an_empty_one(tmp_path, records):
    with pytest.raises(CacheError, match="precompute"):
        store(tmp_path, records)["f" * 32]


def test_plain_h5py_reads_a_shard(tmp_path, records):
    store(tmp_path, records)
    with h5py.File(next(tmp_path.glob("proposals-*/*.h5"))) as file:
        start, end = file["offsets/boxes"][3:5]
        np.testing.assert_array_equal(file["data/boxes"][start:end], records[file["keys"][3].decode()].proposals.boxes)
        assert file.attrs["device"] == b"cpu"


def test_no_flipped_byte_is_read_as_good(tmp_path, records):
    store(tmp_path, records)
    random, caught = np.random.default_rng(0), 0
    for shard in tmp_path.glob("*/*.h5"):
        intact = shard.read_bytes()
        for position in random.integers(len(intact), size=40):
            shard.write_bytes(intact[:position] + bytes([intact[position] ^ 0x55]) + intact[position + 1 :])
            cache = PriorCache(tmp_path)
            try:
                for key, priors in records.items():
                    assert_same_priors(cache[key], priors)
            except CacheError:
                caught += 1
        shard.write_bytes(intact)
    assert caught > 20


def test_a_writer_sets_damage_aside_and_clears_partial_files(tmp_path, records):
    store(tmp_path, records)
    shard = next(tmp_path.glob("polygons-*/*.h5"))
    shard.write_bytes(shard.read_bytes()[:-9])
    (shard.parent / ".killed.partial").write_bytes(b"half")
    cache = store(tmp_path, {})
    assert all(key not in cache and cache.proposals(key) is not None for key in records)
    assert {path.suffix for path in shard.parent.iterdir()} == {".damaged", ".json"}


def test_polygons_never_meet_other_boxes_than_their_own(tmp_path, records):
    key = list(records)[1]
    store(tmp_path, {key: records[key]})
    next(tmp_path.glob("proposals-*/*.h5")).unlink()
    moved = replace(records[key], proposals=replace(records[key].proposals, boxes=records[key].proposals.boxes + 1))
    store(tmp_path, {key: moved}, variant().model_copy(update={"id": "b" * 16}))
    assert key not in PriorCache(tmp_path, variant())


def test_work_survives_an_interruption(tmp_path, records):
    key = list(records)[1]
    with pytest.raises(KeyboardInterrupt), CacheWriter(store(tmp_path, {}), {}, 60) as writer:
        writer.add({key: records[key]})
        raise KeyboardInterrupt
    assert key in PriorCache(tmp_path)


def test_a_failed_write_publishes_nothing(tmp_path, monkeypatch, records):
    from damm.cache.shards import Entry

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_shard(tmp_path, [Entry("k", "d", {"boxes": np.ones((1, 4))})], {})
    assert not list(tmp_path.iterdir())


def test_a_second_writer_is_refused_but_a_reader_is_not(tmp_path, records):
    store(tmp_path, records)
    with holding(tmp_path, variant()):
        assert "0" * 32 in PriorCache(tmp_path)
        with pytest.raises(DammError, match="Another process"), holding(tmp_path, variant()):
            pass


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_without_locks_a_cache_works_and_a_run_folder_names_the_remedy(tmp_path, records, monkeypatch, number):
    def no_locks(*_):
        raise OSError(number, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    (tmp_path / ".lock").write_text("left by a job that was killed on another machine")
    assert len(store(tmp_path, records)[list(records)[1]])
    with pytest.raises(DammError, match="local disk"), locked(tmp_path):
        pass


def test_a_slow_image_does_not_hold_finished_ones_past_the_saving_interval(tmp_path, records, monkeypatch):
    clock = [0]
    monkeypatch.setattr("damm.cache.store.time.monotonic", lambda: clock[0])
    writer, stored = CacheWriter(store(tmp_path, {}), {}, 60), []
    for key, priors in records.items():
        clock[0] += 25
        writer.add({key: priors})
        stored.append(sum(one in PriorCache(tmp_path) for one in records))
    assert stored == [0, 2, 2, 4, 4, 6]


def test_of_two_computations_of_an_image_the_one_with_polygons_is_read(tmp_path, records):
    key = list(records)[1]
    for shift in range(1, 6):
        moved = replace(records[key].proposals, boxes=records[key].proposals.boxes + shift)
        store(tmp_path, {key: replace(records[key], proposals=moved)}, variant().model_copy(update={"id": "b" * 16}))
    assert_same_priors(store(tmp_path, {key: records[key]})[key], records[key])


def test_a_copy_is_read_without_writing_to_it(tmp_path, records):
    store(tmp_path / "cache", records)
    copy = shutil.copytree(tmp_path / "cache", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(tmp_path / "cache")
    before = {path: path.stat().st_mtime_ns for path in [copy, *copy.rglob("*")]}
    for path in before:
        path.chmod(0o555)
    for key, priors in records.items():
        assert_same_priors(PriorCache(copy)[key], priors)
    assert before == {path: path.stat().st_mtime_ns for path in [copy, *copy.rglob("*")]}


def test_a_damaged_manifest_is_named_and_hides_no_other_variant(tmp_path, caplog):
    store(tmp_path, {}, variant("a"))
    store(tmp_path, {}, variant("b"))
    (tmp_path / f"polygons-{'a' * 16}" / "variant.json").write_text("{")
    assert choose_variant(tmp_path).id == "b" * 16
    assert "variant.json is damaged" in caplog.text


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_the_parent_reads(tmp_path, records, method):
    cache = store(tmp_path, records, save_seconds=0)
    cache["0" * 32]
    with multiprocessing.get_context(method).Pool(2) as pool:
        for read, priors in zip(pool.map(cache.__getitem__, records), records.values(), strict=True):
            assert_same_priors(read, priors)


def test_variants_sit_side_by_side_and_are_chosen_by_what_was_stated(tmp_path):
    with pytest.raises(CacheError, match="no priors"):
        choose_variant(tmp_path)
    store(tmp_path, {}, variant("a"))
    assert choose_variant(tmp_path, load_settings()).id == "a" * 16
    store(tmp_path, {}, variant("b", classes=("red",)))
    with pytest.raises(CacheError, match=r"(?s)several.*colours-a.*colours-b"):
        choose_variant(tmp_path)
    assert choose_variant(tmp_path, tiny_settings(proposer__model="colours-b")).id == "b" * 16
    assert choose_variant(tmp_path, classes=["Blue", "red"]).id == "a" * 16
    assert choose_variant(tmp_path, variant_id="bb").id == "b" * 16
    with pytest.raises(CacheError, match="no such priors"):
        choose_variant(tmp_path, tiny_settings(proposer__threshold=0.5))


def test_a_newer_format_is_refused(tmp_path):
    store(tmp_path, {})
    next(tmp_path.glob("*/variant.json")).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(CacheError, match="newer"):
        PriorCache(tmp_path)
