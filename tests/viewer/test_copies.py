import json
import os
import re

import pytest
from drawn_scenes import FAR, SMALL, STREET, Thing, inspection_of

from damm.configs.errors import DammError
from damm.pipeline.datasets import open_dataset
from damm.viewer import copies, write_copy, write_report


def contents_of(path):
    return json.loads(re.search(r'id="contents">(.*?)</script>', path.read_text())[1])


def test_the_sample_ranges_from_the_worst_image_to_the_best(tmp_path):
    images = {f"val/{missed}.png": [Thing(SMALL), Thing(SMALL, 0, 0.9), *[Thing(FAR)] * missed] for missed in range(7)}
    assert write_copy(inspection_of(tmp_path, images), tmp_path / "new/copy.html", images=3) == 3
    contents = contents_of(tmp_path / "new/copy.html")
    assert [image["name"] for image in contents["images"].values()] == ["val/0.png", "val/3.png", "val/6.png"]
    assert contents["overviews"][""]["cached"] == 7


def test_a_copy_that_would_be_too_large_or_empty_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "_MOST_IMAGES", 2)
    inspection = inspection_of(tmp_path, STREET, uncached=STREET)
    for images, message in ((2, "at most 2 images"), (1, "damm precompute")):
        with pytest.raises(DammError, match=message):
            write_copy(inspection, tmp_path / "copy.html", images=images)
    assert not (tmp_path / "copy.html").exists()


def test_no_path_of_this_machine_is_given_away(run, tmp_path):
    outside = tmp_path / "frames/clip/1.png"  # as a video's frames are
    outside.parent.mkdir(parents=True)
    (run.dataset.root / "val/1.png").rename(outside)
    labels = run.dataset.root / "annotations/instances_val.json"
    labels.write_text(labels.read_text().replace('"1.png"', json.dumps(str(outside))))
    (run.dataset.root / "val/2.png").write_text("broken")
    report = write_report(open_dataset(run.dataset.root), run.cache, run.folder)
    assert "clip/1.png" in [image["name"] for image in contents_of(report)["images"].values()]
    assert tmp_path.parent.name not in report.read_text()


def test_only_our_own_file_is_replaced(tmp_path):
    inspection, path = inspection_of(tmp_path, STREET), tmp_path / "index.html"
    assert (write_copy(inspection, path), write_copy(inspection, path, images=1)) == (3, 2)
    path.write_text("<html>mine")
    with pytest.raises(DammError, match="did not write it"):
        write_copy(inspection, path)
    assert path.read_text() == "<html>mine"


def test_the_report_holds_the_worst_images(run, monkeypatch):
    monkeypatch.setattr(copies, "_WORST_IMAGES", 2)
    path = run.dataset.root / "annotations/instances_val.json"
    labels = json.loads(path.read_text())
    labels["annotations"] += [{"image_id": number, "category_id": 7, "bbox": [0, 0, 2, 2]} for number in [3, 7] * 5]
    path.write_text(json.dumps(labels))
    images = contents_of(write_report(open_dataset(run.dataset.root), run.cache, run.folder))["images"]
    assert [image["name"] for image in images.values()] == ["val/3.png", "val/7.png"]


def test_a_report_is_written_once_for_each_model(run):
    path = write_report(run.dataset, run.cache, run.folder)
    first = path.stat().st_ino
    assert write_report(run.dataset, run.cache, run.folder).stat().st_ino == first
    os.utime(path, (0, 0))
    assert write_report(run.dataset, run.cache, run.folder).stat().st_ino != first
