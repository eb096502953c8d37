import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from damm.cache import Polygons
from damm.configs.settings import PolygonSettings
from damm.pipeline.polygons import MaskWindow, trace


def rings_of(mask, origin=(0, 0), cell=(1, 1), image_size=(1000, 1000), **options):
    logits = np.where(mask, 5, -5).astype(np.float32) if mask.dtype != np.float32 else mask
    mask = MaskWindow(logits, np.array(origin, float), np.array(cell, float), image_size, 1)
    return trace([mask], PolygonSettings(**options))[0]


def painted(*boxes):
    mask = np.zeros((64, 64), bool)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = True
    return mask


def test_a_rectangle_keeps_its_outer_edges_in_image_pixels():
    (ring,) = rings_of(painted((10, 20, 30, 50)), origin=(100, 200), cell=(2, 3))
    np.testing.assert_allclose(shapely.Polygon(ring).bounds, (120, 260, 160, 350), atol=0.3)


def test_an_edge_between_cells_is_found_where_the_logits_cross_zero():
    y, x = np.mgrid[:64, :64] + 0.5
    (ring,) = rings_of((7.3 - np.hypot(x - 20.2, y - 30.7)).astype(np.float32))
    np.testing.assert_allclose(np.hypot(*(ring - (20.2, 30.7)).T), 7.3, atol=0.2)


def test_parts_survive_largest_first_and_specks_do_not():
    rings = rings_of(painted((2, 2, 10, 10), (30, 30, 60, 60), (20, 2, 23, 5)))
    np.testing.assert_allclose(
        [shapely.Polygon(ring).bounds for ring in rings], [(30, 30, 60, 60), (2, 2, 10, 10)], atol=0.2
    )


def test_holes_are_filled():
    (ring,) = rings_of(painted((10, 10, 50, 50)) & ~painted((20, 20, 40, 40)))
    assert shapely.Polygon(ring).area == pytest.approx(1600, rel=0.02)


def test_the_segmenters_padding_is_no_part_of_a_polygon():
    (ring,) = rings_of(painted((0, 0, 64, 64)), cell=(2, 2), image_size=(128, 45))
    np.testing.assert_allclose(shapely.Polygon(ring).bounds, (0, 0, 128, 45))


@pytest.mark.parametrize("boxes", [[], [(5, 5, 6, 6)], [(5, 5, 6, 60)]], ids=["empty", "dot", "hairline"])
def test_a_mask_without_substance_falls_back_to_its_box(boxes):
    rings = [rings_of(painted(*boxes)), rings_of(painted((10, 10, 20, 20)))]
    polygons = Polygons.from_rings(rings, [0.9, 0.8], np.array([[1, 2, 3, 4], [10, 10, 20, 20]]))
    assert polygons.fallbacks.tolist() == [True, False]
    assert polygons.qualities.tolist() == pytest.approx([0, 0.8])
    assert polygons.rings()[0][0].tolist() == [[1, 2], [3, 2], [3, 4], [1, 4]]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 1000), st.sampled_from([1, 5, 15]), st.sampled_from([16, 64]))
def test_any_mask_gives_valid_rings_within_the_limits(seed, blur, max_vertices):
    logits = cv2.blur(np.random.default_rng(seed).normal(size=(48, 48)).astype(np.float32), (blur, blur))
    rings = rings_of(logits, cell=(3, 2), image_size=(140, 96), max_vertices=max_vertices)
    assert 1 <= len(rings) <= 4
    assert sum(map(len, rings)) <= max_vertices
    for ring in rings:
        assert shapely.Polygon(ring).area > 0
        assert (ring >= 0).all() and (ring <= (140, 96)).all()


def test_masks_traced_together_are_as_each_alone():
    random, masks = np.random.default_rng(0), []
    for blur in (1, 5, 15) * 6:
        logits = cv2.blur(random.normal(size=(48, 48)).astype(np.float32), (blur, blur)) - random.choice([0, 0.1, 9])
        masks.append(MaskWindow(logits, random.uniform(0, 9, 2), random.uniform(1, 4, 2), (140, 96), 1))
    together = trace(masks, PolygonSettings())
    assert {0, 4} <= set(map(len, together))
    for mask, rings in zip(masks, together, strict=True):
        assert [ring.tolist() for ring in rings] == [ring.tolist() for ring in trace([mask], PolygonSettings())[0]]
