import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from damm.pipeline.boxes import box_ious

corners = st.tuples(st.integers(-9, 9), st.integers(-9, 9))
boxes = st.lists(st.tuples(corners, corners), max_size=4).map(
    lambda pairs: np.sort(np.reshape(pairs, (-1, 2, 2)), axis=1).reshape(-1, 4)
)


@settings(derandomize=True, deadline=None)
@given(boxes, boxes)
def test_ious_are_shapelys_also_for_boxes_without_area(first, second):
    shapes, others = shapely.box(*first.T)[:, None], shapely.box(*second.T)
    solid = (shapely.area(shapes) > 0) & (shapely.area(others) > 0)
    pairs = [one[solid] for one in np.broadcast_arrays(shapes, others)]
    expected = np.zeros(solid.shape)
    expected[solid] = shapely.area(shapely.intersection(*pairs)) / shapely.area(shapely.union(*pairs))
    np.testing.assert_allclose(box_ious(first[:, None], second), expected)
