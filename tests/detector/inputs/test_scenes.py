import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from toy_world import COLOURS, colour_priors, store, tiny_settings

from damm.cache import Polygons, content_key
from damm.detector.inputs.batches import collate
from damm.detector.inputs.outlines import place_polygons, resample
from damm.detector.inputs.views import View
from damm.detector.training.augment import TrainingBatches
from damm.pipeline.cached_split import CachedSplit

L_SHAPE = np.array([[10, 10], [50, 10], [50, 20], [20, 20], [20, 70], [10, 70]], np.float32)
SQUARE = np.array([[60, 60], [80, 60], [80, 80], [60, 80]], np.float32)
WHOLE = View.whole((100, 100), (100, 100))


def placed(rings, view=WHOLE):
    boxes = np.array([[1.0, 2, 3, 4]])
    return place_polygons(Polygons.from_rings([rings], [1], boxes), view, np.array([0]), boxes)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 5), st.booleans(), st.booleans())
def test_a_shape_flattens_the_same_however_it_was_traced(start, reverse, swap):
    rings = [np.roll(ring, start, 0)[:: -1 if reverse else 1] for ring in (L_SHAPE, SQUARE)][:: -1 if swap else 1]
    np.testing.assert_allclose(resample(placed(rings), 16), resample(placed([L_SHAPE, SQUARE]), 16), atol=1e-6)


def test_a_mirrored_shape_flattens_like_one_traced_in_the_mirror():
    mirror = View(np.array([-1.0, 1]), np.array([100.0, 0]), WHOLE.window)
    traced = placed([L_SHAPE * (-1, 1) + (100, 0)])
    np.testing.assert_allclose(resample(placed([L_SHAPE], mirror), 16), resample(traced, 16), atol=1e-6)


def test_points_lie_on_the_parts_in_proportion_to_their_length():
    points = shapely.points(resample(placed([L_SHAPE, SQUARE]), 28)[0])
    assert [(shapely.distance(points, shapely.LinearRing(ring)) < 1e-6).sum() for ring in (L_SHAPE, SQUARE)] == [20, 8]


def test_a_crop_cuts_a_polygon_rather_than_squashing_it():
    triangle = np.array([[0, 0], [80, 0], [0, 80]], np.float32)
    (shape,) = placed([triangle], View(np.ones(2), np.zeros(2), np.array([40, 0, 100, 100])))
    assert shape.equals(shapely.Polygon([[40, 0], [80, 0], [40, 40]]))
    assert placed([triangle], View(np.ones(2), np.zeros(2), np.array([90, 0, 100, 100])))[0].bounds == (1, 2, 3, 4)


NONE = {"flip": 0, "zoom": (1, 1), "mosaic": 0, "colour": 0, "prior_dropout": 0}
AUGMENTATIONS = {
    "none": {},
    "flip": {"flip": 1},
    "zoom in": {"zoom": (1.2, 3)},
    "zoom out": {"zoom": (0.4, 0.9)},
    "mosaic": {"mosaic": 1},
    "colour": {"colour": 0.3},
    "all": {"flip": 0.5, "zoom": (0.5, 2), "mosaic": 0.5, "colour": 0.3},
}


@pytest.fixture
def batches(dataset, root, tmp_path):
    exact = {content_key(path): colour_priors(Image.open(path)) for path in root.rglob("*.png")}
    images = CachedSplit(dataset, "train", store(tmp_path / "exact", exact))

    def make(**augment):
        changes = {f"augment__{key}": value for key, value in (NONE | augment).items()}
        return TrainingBatches(images, tiny_settings(**changes), (320, 192), steps=100)

    return make


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_priors_and_labels_stay_on_their_objects(batches, name):
    make, checked = batches(**AUGMENTATIONS[name]), 0
    for number in range(12):
        scene = make.scene(number, with_mosaics=True)
        red, _, blue = np.asarray(scene.image, int).transpose(2, 0, 1)
        masks = [red - blue > 0.5 * (red - blue).max(initial=60), blue - red > 0.5 * (blue - red).max(initial=60)]
        covered = np.zeros((len(COLOURS), *red.shape), bool)
        for (left, top, right, bottom), class_id in zip(scene.labels.boxes, scene.labels.class_ids, strict=True):
            covered[class_id, max(0, int(top) - 1) : int(bottom) + 2, max(0, int(left) - 1) : int(right) + 2] = True
            assert masks[class_id][int(top) + 2 : max(0, int(bottom) - 1), int(left) + 2 : max(0, int(right) - 1)].all()
        # Only the blur of a rectangle just out of view may show without a label.
        assert (masks & ~covered).sum() <= 0.02 * covered.sum()

        priors = scene.priors
        for box, scores, outline, extent in zip(
            priors.boxes, priors.scores, priors.outlines, priors.extents, strict=True
        ):
            nearest = np.abs(scene.labels.boxes - box).max(1).argmin()
            np.testing.assert_allclose([box, extent], scene.labels.boxes[[nearest, nearest]], atol=1e-3)
            assert scores.argmax() == scene.labels.class_ids[nearest]
            assert shapely.distance(shapely.points(outline), shapely.box(*box).exterior).max() < 1e-3
            checked += 1
        assert len(priors.boxes) >= scene.labels.is_target.sum()
    assert checked >= 10


def test_an_object_cut_to_a_sliver_is_neither_target_nor_background(batches):
    scenes = [batches(zoom=(2, 3)).scene(number, False) for number in range(12)]
    slivers = sum((~scene.labels.is_target).sum() for scene in scenes)
    assert slivers > 0
    assert collate(scenes).targets.ignored_classes.sum() == slivers


def test_prior_dropout_takes_all_of_a_canvas_priors_or_none(batches):
    dropping, keeping = batches(prior_dropout=0.5), batches()
    shares = {len(dropping.scene(n, False).priors.boxes) / len(keeping.scene(n, False).priors.boxes) for n in range(12)}
    assert shares == {0, 1}
