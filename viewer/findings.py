"""What the priors, or a model, found in one image. Each of them is a subject, and all are judged alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ..cache import Polygons, PriorCache, Priors
from ..detector.baseline import as_detections
from ..detector.metrics import Detections
from ..detector.traces import Trace
from ..pipeline.datasets.masks import filled
from .runs import Run

PRIORS = "priors"  # the other subjects are the modes of a run's traces


@dataclass(frozen=True)
class Finding:
    source: Priors | Trace
    detections: Detections
    rows: NDArray[np.integer]  # [N] the prior or the query behind each detection


def find(subject: str, key: str, size: NDArray[np.int64], cache: PriorCache | None, run: Run | None) -> Finding | None:
    """None if nothing is stored for the image. `size` is its [2] width and height."""
    if subject == PRIORS and cache and key in cache:
        priors, threshold = cache[key], cache.variant.proposer.threshold
        rows = np.nonzero(priors.proposals.reaching(threshold))[0]
        return Finding(priors, as_detections(priors.proposals, threshold), rows)
    trace = run and run.traces.get(subject, key)
    return Finding(trace, trace.detections(size), trace.found_queries) if trace else None


def polygon_ious(polygons: Polygons, rows: NDArray[np.integer], masks: NDArray[Any]) -> NDArray[np.float64]:
    """[N] the IoU of each of the `rows` [N] of the polygons with its shape in `masks` [N], or NaN for None."""
    ious, known = np.full(len(rows), np.nan), ~shapely.is_missing(masks)
    if known.any():
        rings = polygons.rings()
        shapes = np.array([filled(rings[row]) for row in rows[known]])
        shared = shapely.area(shapely.intersection(shapes, masks[known]))
        ious[known] = shared / (shapely.area(shapes) + shapely.area(masks[known]) - shared)
    return ious
