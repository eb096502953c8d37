"""One canvas with its priors and labels, composed from views of one or more images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from ...cache.priors import Priors
from ...configs.settings import QuerySettings
from ...pipeline.datasets import Kind, Labels
from .outlines import place_polygons, resample
from .views import View

_GREY = (114, 114, 114)
_MIN_PRIOR_SHOWN = 0.25
_MIN_OBJECT_SHOWN = 0.4
_MIN_OBJECT_SIDE = 1.0  # canvas pixels


class ScenePriors(NamedTuple):
    boxes: NDArray[Any]  # [N, 4] xyxy canvas pixels
    scores: NDArray[Any]  # [N, C]
    embeddings: NDArray[Any]  # [N, E]
    outlines: NDArray[Any]  # [N, K, 2] canvas pixels
    extents: NDArray[Any]  # [N, 4] xyxy canvas pixels
    qualities: NDArray[Any]  # [N]
    rows: NDArray[Any]  # [N] among their own image's priors


class SceneLabels(NamedTuple):
    boxes: NDArray[Any]  # [M, 4] xyxy canvas pixels
    class_ids: NDArray[Any]  # [M]
    is_target: NDArray[Any]  # [M] the rest are neither target nor background


class Scene(NamedTuple):
    image: Image.Image
    priors: ScenePriors
    labels: SceneLabels


class Shot(NamedTuple):
    image: Image.Image
    priors: Priors
    labels: Labels
    view: View


def compose(shots: Sequence[Shot], size: tuple[int, int], settings: QuerySettings) -> Scene:
    canvas = Image.new("RGB", size, _GREY)
    for shot in shots:
        shot.view.paint(shot.image, canvas)
    priors = _join([place_priors(shot.priors, shot.view, settings.polygon_points) for shot in shots])
    best = np.argsort(-priors.scores.max(1), kind="stable")[: settings.prior_count]
    return Scene(canvas, pick(priors, best), _join([_place_labels(shot) for shot in shots]))


def pick[Rows: (ScenePriors, SceneLabels)](record: Rows, rows: slice | NDArray[Any]) -> Rows:
    return type(record)(*(column[rows] for column in record))


def place_priors(priors: Priors, view: View, points: int) -> ScenePriors:
    boxes, shown = view.boxes(priors.proposals.boxes)
    rows = np.flatnonzero(shown >= _MIN_PRIOR_SHOWN)
    proposals, shapes = priors.proposals[rows], place_polygons(priors.polygons, view, rows, boxes[rows])
    outlines, qualities = resample(shapes, points), priors.polygons.qualities[rows]
    return ScenePriors(
        boxes[rows], proposals.scores, proposals.embeddings, outlines, shapely.bounds(shapes), qualities, rows
    )


def _place_labels(shot: Shot) -> SceneLabels:
    boxes, shown = shot.view.boxes(shot.labels.boxes.clip(0, shot.image.size * 2))
    large_enough = (boxes[:, 2:] - boxes[:, :2]).min(1) >= _MIN_OBJECT_SIDE
    is_target = (shot.labels.kinds == Kind.OBJECT) & (shown >= _MIN_OBJECT_SHOWN) & large_enough
    return pick(SceneLabels(boxes, shot.labels.class_ids, is_target), shown > 0)


def _join[Rows: (ScenePriors, SceneLabels)](records: list[Rows]) -> Rows:
    return type(records[0])(*map(np.concatenate, zip(*records, strict=True)))
