"""One image as the page needs it: its pixels, and everything that can be drawn on them."""

import io
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ..cache import Priors
from ..detector.metrics import judge
from ..detector.traces import Trace
from ..pipeline.datasets.masks import read_masks
from .findings import polygon_ious
from .inspection import Inspection
from .tally import rounded_down


def describe_image(inspection: Inspection, number: int, with_masks: bool) -> dict[str, Any]:
    """Coordinates are pixels of the upright image, in flat lists. The dataset's masks take far longer than the rest."""
    split, index = inspection.place(number)
    sample, findings = split[index], {}
    masks = read_masks(split, index) if with_masks else np.full(len(sample.labels), None)
    for subject in inspection.subjects:
        if not (finding := inspection.finding(subject, number)):
            continue
        found, source = finding.detections, finding.source
        verdicts = judge(inspection.dataset, split.take(np.array([index])), [found])
        findings[subject] = {
            "rows": finding.rows,
            "classes": found.class_ids,
            "scores": rounded_down(found.scores) / 1e4,
            "outcomes": verdicts.outcomes,
            "finders": verdicts.finders,
            "confusers": verdicts.confusers,
        }
        if isinstance(source, Priors):
            ious, hit = np.full(len(masks), np.nan), verdicts.finders >= 0
            ious[hit] = polygon_ious(source.polygons, finding.rows[verdicts.finders[hit]], masks[hit])
            findings[subject] |= {"priors": _priors(source), "ious": _flat(ious, 3)}
        else:
            findings[subject] |= {"queries": _queries(source, split.sizes[index])}
    labels = sample.labels
    return {
        "name": inspection.name(number),
        "width": sample.width,
        "height": sample.height,
        "labelled": split.labelled,
        "lacksMasks": bool(split.mask_files) and not with_masks,
        "labels": {
            "boxes": _flat(labels.boxes),
            "classes": labels.class_ids,
            "kinds": labels.kinds,
            "masks": [[] if mask is None else _rings(mask) for mask in masks],
        },
        "findings": findings,
    }


def image_jpeg(inspection: Inspection, number: int, longest_side: int, quality: int) -> bytes:
    """The pixels that every other stage sees: upright, in 8-bit RGB, and with none of the file's metadata."""
    split, index = inspection.place(number)
    image, buffer = split[index].load(), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(buffer, "JPEG", quality=quality, subsampling=0)
    return buffer.getvalue()


def _priors(priors: Priors) -> dict[str, Any]:
    polygons = priors.polygons
    return {
        "boxes": _flat(priors.proposals.boxes),
        "vertices": _flat(polygons.vertices),
        "ringSizes": polygons.ring_sizes,
        "ringCounts": polygons.ring_counts,
        "qualities": _flat(polygons.qualities, 3),
        "fallbacks": polygons.fallbacks,
    }


def _queries(trace: Trace, size: NDArray[np.int64]) -> dict[str, Any]:
    return {
        "kinds": trace.kinds,
        "layerSizes": trace.layer_sizes,
        "owners": trace.step_queries,
        "boxes": _flat(trace.step_boxes * np.tile(size, 2)),
        "scores": _flat(trace.step_scores, 3),
        "classes": trace.step_classes,
    }


def _rings(mask: shapely.Geometry) -> list[NDArray[np.float64]]:
    """Holes included."""
    rings = shapely.get_rings(shapely.get_parts(shapely.simplify(mask, 0)))
    return [_flat(shapely.get_coordinates(ring)[:-1]) for ring in rings]


def _flat(values: NDArray[np.floating], decimals: int = 2) -> NDArray[np.float64]:
    return values.astype(np.float64).round(decimals).ravel()
