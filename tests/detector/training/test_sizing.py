import numpy as np
import pytest

from damm.configs.loading import load_settings
from damm.detector.training.sizing import size_model
from damm.pipeline.datasets import Labels, Split


def split_of(size, side, count):
    boxes, zeros = np.tile([0.0, 0, side, side], (count, 1)), np.zeros(count, int)
    labels = Labels(boxes, zeros, zeros, zeros, zeros)
    return Split("train", np.array(["a"]), np.array([1]), np.array([size]), np.array([0, count]), labels)


@pytest.mark.parametrize(
    ("size", "side", "canvas"),
    [
        ((2048, 1024), 300, (896, 448)),  # large objects need no more than the usual pixels
        ((2048, 1024), 32, (1280, 640)),  # just enough to bring them to 20 px
        ((1920, 1080), 8, (1344, 768)),  # the cap
        ((320, 256), 100, (320, 256)),  # never enlarged without need
        ((320, 256), 4, (640, 512)),  # and never more than twice
    ],
)
def test_the_canvas_keeps_small_objects_visible(size, side, canvas):
    assert size_model(load_settings(), split_of(size, side, 5)).input.size == canvas


def test_the_pool_fits_the_crowds_after_pruning():
    assert size_model(load_settings(), split_of((640, 640), 20, 5)).queries.selected == 300
    assert size_model(load_settings(), split_of((640, 640), 20, 400)).queries.selected == 800


def test_a_smaller_pool_reports_its_ceiling(caplog):
    size_model(load_settings(overrides={"queries.selected": 180}), split_of((640, 640), 20, 400))
    assert "at most 25.0%" in caplog.text


@pytest.mark.parametrize("preset", ["base", "small"])
def test_by_default_inference_prunes_no_harder_than_training(preset):
    decoder = size_model(load_settings(preset), split_of((640, 640), 20, 30)).decoder
    assert decoder.read_budget(decoder.budget).keep == (0.75, 0.5)
