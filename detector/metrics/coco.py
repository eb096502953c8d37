"""COCO's protocol, at any detection cap."""

from functools import partial

import numpy as np

from .curves import Curve, measure_classes
from .matching import HIT, Matcher, excuse_false
from .overlaps import group_keys, overlapping_pairs
from .pooled import Pool, places_within
from .scores import SIZE_RANGES, Scores, cap_notes, class_recalls, describe_classes, describe_recall, percent, within

# Built as pycocotools builds them, because their rounding decides exact ties.
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AT_50, AT_75 = 0, 5
_average_precision = partial(Curve.sampled_ap, recalls=np.linspace(0, 1, 101))

_OFFICIAL_CAP = 100


def _cap_that_fits(crowd: int) -> int:
    return next((cap for cap in (_OFFICIAL_CAP, 300, 500) if cap >= crowd), -(-crowd // 1000) * 1000)


def score_coco(pool: Pool, cap: int | None) -> Scores:
    pool = pool.scored_only()
    class_count = len(pool.classes)
    truths = pool.truths.in_every_class(class_count)
    objects = truths[truths.is_object]
    groups = group_keys(objects, class_count)
    notes = cap_notes(cap, groups)
    if cap is None:
        crowd = int(np.unique_counts(groups).counts.max(initial=0))
        cap = _cap_that_fits(crowd)
        if cap != _OFFICIAL_CAP:
            notes = (
                f"One image has {crowd} objects of one class, so the cap is {cap} detections. "
                f"Figures published with COCO's usual cap compare with --max-detections {_OFFICIAL_CAP}.",
            )

    found = pool.found.by_class_and_rank()
    places = places_within(group_keys(found, class_count), found.ranks)
    found, places = found[places < cap], places[places < cap]
    matcher = Matcher(found, overlapping_pairs(found, truths, class_count, truths.is_area), class_count)

    matches = matcher.match(IOU_THRESHOLDS, truths.is_object, truths.is_area)
    counts = np.bincount(objects.class_ids, minlength=class_count)
    ap = measure_classes(matches.outcomes, found.class_ids, counts, _average_precision)
    hits = matches.outcomes == HIT
    precision = {"AP": percent(ap), "AP50": percent(ap[AT_50]), "AP75": percent(ap[AT_75])}
    recall = {}
    for lower_cap in (1, 10, _OFFICIAL_CAP):
        if lower_cap <= cap:
            recall[f"AR{lower_cap}"] = percent(class_recalls(hits & (places < lower_cap), found.class_ids, counts))
    recall["AR"] = percent(class_recalls(hits, found.class_ids, counts))

    found_areas = found.areas
    for size, limits in SIZE_RANGES.items():
        wanted = truths.is_object & within(truths.areas, limits)
        sized = matcher.match(IOU_THRESHOLDS, wanted, truths.is_area)
        excuse_false(sized.outcomes, ~within(found_areas, limits))
        counts = np.bincount(truths.class_ids[wanted], minlength=class_count)
        sized_ap = measure_classes(sized.outcomes, found.class_ids, counts, _average_precision)
        precision[f"AP{size[0]}"] = percent(sized_ap)
        recall[f"AR{size[0]}"] = percent(class_recalls(sized.recalled, truths.class_ids, counts))

    recalled = matches.recalled[AT_50, truths.is_object]
    return Scores(
        protocol="coco",
        title="COCO, AP over IoU 0.50 to 0.95",
        images=len(pool.split),
        max_detections=cap,
        figures=precision | recall,
        classes=describe_classes(pool, objects, recalled, ap, ap[[AT_50]]),
        recall=describe_recall(pool, objects, recalled, 0.5),
        notes=notes,
    )
