"""The overview's figures, which are also those of `--json`. Shares are in percent, and None where there are none."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cache import PriorCache, Variant
from ..configs.errors import CacheError
from ..configs.settings import PRIOR_SECTIONS
from ..detector.metrics.matching import FALSE, HIT
from ..detector.metrics.scores import SIZE_RANGES
from ..detector.metrics.thresholds import FEWEST_OBJECTS
from ..detector.traces import QUERY_KINDS
from .advice import advise
from .findings import PRIORS
from .inspection import Inspection, printable
from .tally import NO_LEVEL, PolygonTally, Tally, at_or_above, best_level, level_of, share_histogram

Figures = dict[str, Any]

_FIRST_LOOK_IMAGES = 200
_MOST_PLOTTED_CLASSES = 20


def describe(inspection: Inspection) -> Figures:
    """The priors' figures over all the splits, and a run's for each split that it was evaluated on."""
    figures = describe_priors(inspection, None) if inspection.cache else {}
    return figures | ({"model": describe_run(inspection)} if inspection.run else {})


def describe_cache(cache: PriorCache) -> Figures:
    """A first look, from a sample of the cache alone. Keys are hashes, so the first ones are a random sample."""
    keys, sample = cache.keys(), []
    for key in keys[:_FIRST_LOOK_IMAGES]:
        with suppress(CacheError):  # reading it all will report the damage
            sample.append(cache[key])
    polygons = PolygonTally.of(sample, cache.variant.proposer.max_priors)
    return {"settings": _settings(cache.variant), "cached": len(keys), "polygons": _describe_polygons(polygons)}


def describe_priors(inspection: Inspection, split: str | None) -> Figures:
    assert inspection.cache, "only an inspection with a cache has priors"
    tally, classes, variant = inspection.tally(PRIORS, split), inspection.dataset.classes, inspection.cache.variant
    objects, reaching = tally.objects(), at_or_above(tally.counts)
    counts = _count_pairs(objects["class"], objects["size"], (len(classes), len(SIZE_RANGES)))
    threshold = tally.default_threshold()
    with_masks = objects[~np.isnan(objects["iou"])]
    ious = with_masks["iou"].astype(np.float64)
    iou_sums, iou_counts = (np.bincount(with_masks["class"], one, len(classes)) for one in (ious, None))
    taken_for = _taken_for(objects, classes)

    per_class = {}
    for index, name in enumerate(classes):
        own, total = reaching[:, index], counts[index].sum()
        level = best_level(own.sum(1), total) if total >= FEWEST_OBJECTS else None
        per_class[name] = _describe_class(own, counts[index], threshold if level is None else level / 100) | {
            "has_own_threshold": level is not None,
            "polygon_iou": _percent(float(iou_sums[index]), int(iou_counts[index])),
            "taken_for": taken_for.get(index),
        }

    splits = {name: _coverage(inspection, name) for name in ([split] if split else inspection.splits)}
    figures = {
        "settings": _settings(variant),
        **_coverage(inspection, split),
        "splits": splits,
        **_describe_class(reaching.sum(1), counts.sum(0), threshold),
        "polygon_iou": _percent(ious.sum(), len(ious)),
        "per_class": per_class,
        "curve": _curve(reaching.sum((1, 2)), len(objects)),
        "polygons": _describe_polygons(tally.polygons) | {"ious": share_histogram(ious).tolist()},
    }
    return figures | {"advice": advise(figures, variant)}


def describe_run(inspection: Inspection) -> Figures:
    run = inspection.run
    assert run, "only an inspection with a run has a model"
    splits = {}
    for name, split in inspection.splits.items():
        tallies = {subject: inspection.tally(subject, name) for subject in inspection.subjects}
        if split.labelled and any(tally.images for subject, tally in tallies.items() if subject != PRIORS):
            scores = {subject: one.as_json() for subject, one in inspection.scores.get(name, {}).items()}
            splits[name] = {
                subject: _describe_mistakes(tally, inspection.dataset.classes) | {"scores": scores.get(subject)}
                for subject, tally in tallies.items()
                if tally.images
            }
    settings = {name: run.card.settings.get(name, {}) for name in ("backbone", "input", "decoder")}
    return {
        "name": printable(run.folder.resolve().name),
        "steps": run.steps,
        "backbone": PureWindowsPath(settings["backbone"].get("name", "")).name,  # timm also takes `local-dir:PATH`
        "size": settings["input"].get("size"),
        "layers": settings["decoder"].get("layers"),
        "splits": splits,
    }


def _coverage(inspection: Inspection, split: str | None) -> Figures:
    numbers = inspection.numbers(split)
    flags = {"read": inspection.is_read, "cached": inspection.covered[PRIORS], "unreadable": inspection.unreadable}
    return {"images": len(numbers)} | {name: int(flag[numbers].sum()) for name, flag in flags.items()}


def _describe_class(reaching: NDArray[np.int64], objects: NDArray[np.int64], threshold: float) -> Figures:
    """From [3, 3, LEVELS] detections kept, by outcome and size, and [3] objects by size."""

    def at(level: int) -> Figures:
        sizes = zip(SIZE_RANGES, reaching[..., level].T, objects.tolist(), strict=True)
        by_size = {size: _rates(kept, count) for size, kept, count in sizes}
        return _rates(reaching[..., level].sum(1), int(objects.sum())) | {"by_size": by_size}

    return at(0) | {"best": {"threshold": threshold} | at(level_of(threshold))}


def _rates(kept: NDArray[np.int64], objects: int) -> Figures:
    """`kept` [3] counts detections by outcome."""
    recall, precision = _percent(kept[HIT], objects), _percent(kept[HIT], kept[HIT] + kept[FALSE])
    return {"objects": int(objects), "priors": int(kept.sum()), "recall": recall, "precision": precision}


def _curve(reaching: NDArray[np.int64], objects: int) -> Figures:
    """At the thresholds 0, 0.01, ... 1, from [3, LEVELS] detections kept by outcome."""
    points = [_rates(kept, objects) for kept in reaching.T]
    return {name: [point[name] for point in points] for name in ("priors", "recall", "precision")}


def _describe_polygons(tally: PolygonTally) -> Figures:
    traced = int(tally.vertices.sum())
    return {
        "images": tally.images,
        "full_images": tally.full_images,
        "count": traced + tally.fallbacks,
        "fallbacks": tally.fallbacks,
        "mean_vertices": float(tally.vertices @ np.arange(len(tally.vertices)) / traced) if traced else None,
        "mean_quality": _percent(tally.quality_sum, traced),
        "vertices": np.trim_zeros(tally.vertices, "b").tolist(),
        "qualities": tally.qualities.tolist(),
    }


def _describe_mistakes(tally: Tally, classes: Sequence[str]) -> Figures:
    objects, threshold, reaching = tally.objects(), tally.default_threshold(), at_or_above(tally.counts.sum(2))
    level, counts = level_of(threshold), np.bincount(objects["class"], minlength=len(classes))
    plotted = np.sort(np.argsort(-counts, kind="stable")[:_MOST_PLOTTED_CLASSES])
    found = objects[objects["level"] >= level]
    by_query = found[found["query_kind"] >= 0]
    kinds = _count_pairs(by_query["class"], by_query["query_kind"], (len(classes), len(QUERY_KINDS)))
    false = reaching[FALSE, :, level]
    return {
        "images": tally.images,
        "threshold": threshold,
        "hits": len(found),
        "misses": len(objects) - len(found),
        "false": int(false.sum()),
        "objects": dict(zip(classes, counts.tolist(), strict=True)),
        "found_by": {
            kind: dict(zip(classes, column, strict=True))
            for kind, column in zip(QUERY_KINDS, kinds.T.tolist(), strict=True)
        },
        "curves": {
            classes[index]: _curve(reaching[:, index], int(counts[index]))
            for index in plotted.tolist()
            if counts[index]
        },
        "confusion": {
            "classes": [classes[index] for index in plotted.tolist()],
            "counts": _confusion(objects, false, level, plotted).tolist(),
        },
    }


def _confusion(objects: NDArray[Any], false: NDArray[np.int64], level: int, shown: NDArray[np.int64]) -> NDArray[Any]:
    """Objects by their class (rows) and by what they were found as. `false` [C] counts the false detections.

    After the `shown` classes come all the others as one, if there are any, and then nothing.
    """
    nothing = len(shown) + (len(shown) < len(false))
    places = np.full(len(false), len(shown))
    places[shown] = np.arange(len(shown))
    truths, is_found = places[objects["class"]], objects["level"] >= level
    is_confused = ~is_found & (objects["confused_level"] >= level)
    guesses = np.select([is_found, is_confused], [truths, places[objects["confused_class"]]], nothing)
    matrix = _count_pairs(truths, guesses, (nothing + 1, nothing + 1))
    np.add.at(matrix[nothing], places, false)
    np.subtract.at(matrix[nothing], guesses[is_confused], 1)
    return matrix


def _count_pairs(rows: NDArray[Any], columns: NDArray[Any], shape: tuple[int, int]) -> NDArray[np.int64]:
    return np.bincount(np.ravel_multi_index((rows, columns), shape), minlength=shape[0] * shape[1]).reshape(shape)


def _taken_for(objects: NDArray[Any], classes: Sequence[str]) -> dict[int, Figures]:
    """By class id: what its missed objects were most often found as."""
    confused = objects[(objects["level"] == NO_LEVEL) & (objects["confused_level"] != NO_LEVEL)]
    pairs = Counter(zip(confused["class"].tolist(), confused["confused_class"].tolist(), strict=True))
    return {own: {"class": classes[other], "objects": count} for (own, other), count in pairs.most_common()[::-1]}


def _settings(variant: Variant) -> Figures:
    settings = variant.without_paths().model_dump(mode="json", include={"id", *PRIOR_SECTIONS})
    del settings["proposer"]["prompts"]
    return settings | {"phrases": dict(zip(variant.classes, map(list, variant.phrases), strict=True))}


def _percent(part: float, whole: float) -> float | None:
    return round(100 * float(part / whole), 2) if whole else None
