import numpy as np
import pytest
from drawn_scenes import Thing, outline, priors_of
from PIL import Image
from toy_world import CLASSES

from damm.cache import Polygons, Priors, Proposals
from damm.configs.errors import DammError
from damm.pipeline.datasets import open_dataset
from damm.viewer import draw_pictures
from damm.viewer.pictures import draw_priors


def test_a_polygon_lands_on_its_pixels_and_a_weak_one_is_left_out():
    boxes = np.array([[40, 20, 44, 50], [80, 10, 100, 30]], np.float32)
    proposals = Proposals(boxes, np.array([[0.9], [0.1]], np.float32), np.zeros((2, 1), np.float16))
    priors = Priors(proposals, Polygons.from_rings([[], []], [1, 1], boxes))
    picture = np.asarray(draw_priors(Image.new("RGB", (128, 96)), priors, ["<b>\nname"], 0.5))
    rows, columns = np.nonzero(picture[:900].any(2))  # above the legend
    np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], 10 * boxes[0], atol=2)


def test_a_pile_of_priors_tints_an_object_no_more_than_one():
    box, tints = (20, 20, 60, 50), []
    for count in (1, 20):
        priors = priors_of([Thing(box, 0, 0.9, outline(box))] * count)
        tints.append(draw_priors(Image.new("RGB", (128, 96)), priors, CLASSES, 0.5).getpixel((500, 450)))
    assert tints[0] == tints[1] != (0, 0, 0)


def test_pictures_are_written_for_each_split(dataset, cache, tmp_path):
    pictures = draw_pictures(dataset, cache, tmp_path / "out", limit=2, threshold=0)
    assert [str(path.relative_to(tmp_path / "out")) for path in pictures.paths] == [
        f"{split}/{number}.priors.jpg" for split in ("train", "val") for number in (1, 2)
    ]
    assert pictures.drawn > 8 and pictures.hidden == 0


@pytest.mark.parametrize("out", [".", "pictures", "val/deeper", "../link/pictures"])
def test_pictures_never_go_among_the_users_images(dataset, cache, root, out, monkeypatch):
    (root.parent / "link").symlink_to(root)
    monkeypatch.chdir(root)
    with pytest.raises(DammError, match="part of the dataset"):
        draw_pictures(dataset, cache, out)


def test_pictures_may_go_where_no_reader_looks(root, cache, monkeypatch):
    monkeypatch.chdir(root / "val")
    assert len(draw_pictures(open_dataset(".", classes=CLASSES), cache, "runs/pictures").paths) == 3
    assert len(open_dataset(".", classes=CLASSES).split("train")) == 3
    assert len(draw_pictures(open_dataset("1.png", classes=CLASSES), cache, "pictures").paths) == 1
