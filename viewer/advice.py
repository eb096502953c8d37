"""Plain advice drawn from the overview's figures. docs/inspect.md states each rule."""

import math
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..cache import Variant
from ..configs.settings import MAX_QUERIES, NO_SEGMENTER
from ..detector.metrics.thresholds import FEWEST_OBJECTS

_MOST_CLASSES_NAMED = 4
_LOW_RECALL = 30  # percent
_LOW_POLYGON_IOU = 60


class Advice(NamedTuple):
    kind: str
    title: str
    text: str
    option: str | None = None  # for `damm precompute`, quoted for a shell


def advise(figures: dict[str, Any], variant: Variant) -> list[dict[str, Any]]:
    rules = (_coverage, _classes, _small_objects, _cap, _threshold, _polygons) if figures["cached"] else (_coverage,)
    return [advice._asdict() for rule in rules for advice in rule(figures, variant)]


def _coverage(figures: dict[str, Any], _: Variant) -> Iterator[Advice]:
    if (lacking := figures["read"] - figures["cached"] - figures["unreadable"]) > 0:
        yield Advice(
            "uncached",
            f"{_count(lacking, 'image')} without priors",
            "They are left out of these figures. `damm precompute` adds them, and a served page follows it as it runs.",
        )
    if figures["unreadable"]:
        yield Advice("unreadable", f"{_count(figures['unreadable'], 'image')} missing", "`damm check` lists them.")
    if figures["cached"] and not figures["objects"]:
        yield Advice("unlabelled", "No labelled objects", "Recall and precision need labels. Look through the gallery.")


def _small_objects(figures: dict[str, Any], variant: Variant) -> Iterator[Advice]:
    small, larger = figures["by_size"]["small"], _recall_of_larger(figures)
    if small["objects"] < max(FEWEST_OBJECTS, 0.2 * figures["objects"]):
        return
    if small["recall"] < (50 if larger is None else 2 / 3 * larger):
        against = "" if larger is None else f", against {larger:.0f}% of the larger ones"
        text = (
            f"{small['objects'] / figures['objects']:.0%} of the objects are under 32 pixels across, and the priors "
            f"find {small['recall']:.0f}% of them{against}. "
        )
        if variant.tiling.mode == "always":
            yield Advice(
                "small_objects", "Small objects are missed", f"{text}Try another proposer.", "--proposer MODEL"
            )
        else:
            remedy = "Tiles show them larger to the proposer."
            if variant.tiling.mode == "auto":
                remedy = "Only large or crowded images were tiled; tiling all of them may find more."
            yield Advice("small_objects", "Small objects call for tiling", text + remedy, "--set tiling.mode=always")


def _classes(figures: dict[str, Any], variant: Variant) -> Iterator[Advice]:
    phrases = dict(zip(variant.classes, variant.phrases, strict=True))
    weak = [(name, row) for name, row in figures["per_class"].items() if not row["priors"] or _is_mostly_missed(row)]
    weak.sort(key=lambda one: (one[1]["priors"] > 0, -one[1]["objects"]))
    for name, row in weak[:_MOST_CLASSES_NAMED]:
        asked, taken_for, phrase = " or ".join(f"“{one}”" for one in phrases[name]), row["taken_for"], "PHRASE"
        text = f"The proposer was asked for {asked}, and found {row['recall'] or 0:.0f}% of "
        text = f"{text}{_count(row['objects'], 'object')}. " if row["objects"] else f"The phrase was {asked}. "
        if taken_for and taken_for["objects"] >= 0.4 * row["objects"]:
            phrase = phrases[taken_for["class"]][0]
            text += f"It took {taken_for['objects']:,} of them for {taken_for['class']}, so try that class's phrase."
        else:
            text += "Try a commoner word, or another proposer. The detector still learns it from the labels."
        kind, title = ("low_recall", "is mostly missed") if row["priors"] else ("never_proposed", "is never proposed")
        yield Advice(kind, f"{name} {title}", text, f"--prompt {shlex.quote(f'{name}={phrase}')}")
    if rest := weak[_MOST_CLASSES_NAMED:]:
        names = ", ".join(name for name, _ in rest[:12]) + (" and others" if len(rest) > 12 else "")
        yield Advice(
            "more_classes", f"{len(rest):,} more missed or never proposed", f"{names}: see the table of classes."
        )


def _is_mostly_missed(row: dict[str, Any]) -> bool:
    """If its larger objects are found, the phrase is not to blame."""
    return row["objects"] >= FEWEST_OBJECTS and max(row["recall"], _recall_of_larger(row) or 0) < _LOW_RECALL


def _recall_of_larger(row: dict[str, Any]) -> float | None:
    sizes = row["by_size"]["medium"], row["by_size"]["large"]
    count = sum(size["objects"] for size in sizes)
    return sum(size["objects"] * (size["recall"] or 0) for size in sizes) / count if count >= FEWEST_OBJECTS else None


def _cap(figures: dict[str, Any], variant: Variant) -> Iterator[Advice]:
    full, most = figures["polygons"]["full_images"], variant.proposer.max_priors
    if full >= 0.05 * figures["cached"] and most < MAX_QUERIES:
        text = f"The weakest proposals were cut off in {_count(full, 'image')}."
        option = f"--set proposer.max_priors={min(2 * most, MAX_QUERIES)}"
        yield Advice("cap", f"Crowded images reach the cap of {most} priors", text, option)


def _threshold(figures: dict[str, Any], variant: Variant) -> Iterator[Advice]:
    curve, threshold = figures["curve"], variant.proposer.threshold
    if threshold and not figures["priors"]:
        text = "Proposers give low scores to things that are new to them, even where they find them."
        yield Advice("no_priors", f"Nothing scores {threshold:g} or more", text, f"--threshold {threshold / 10:g}")
    if figures["objects"] < FEWEST_OBJECTS or not figures["recall"]:
        return
    doubled = min(100, math.ceil(200 * threshold))
    gain = figures["recall"] - curve["recall"][doubled]
    level = max(level for level, recall in enumerate(curve["recall"]) if recall >= figures["recall"] - 1)
    saved = 1 - curve["priors"][level] / figures["priors"]
    if gain >= 5:
        text = f"Priors that score under {doubled / 100:g} bring {gain:.0f} points of recall, and weaker ones may too."
        yield Advice(
            "lower_threshold", "The threshold may be cutting off objects", text, f"--threshold {threshold / 2:g}"
        )
    elif saved >= 0.3:
        text = f"{saved:.0%} of the priors score under {level / 100:g}, and bring at most one point of recall."
        yield Advice("raise_threshold", "A higher threshold would save work", text, f"--threshold {level / 100:g}")


def _polygons(figures: dict[str, Any], variant: Variant) -> Iterator[Advice]:
    polygons, iou = figures["polygons"], figures["polygon_iou"]
    if variant.segmenter.model == NO_SEGMENTER:
        yield Advice("no_segmenter", "Every polygon is its box", "That is what `--segmenter none` asks for.")
        return
    if polygons["fallbacks"] > 0.1 * polygons["count"]:
        text = f"{polygons['fallbacks'] / polygons['count']:.0%} of the masks were empty, so those polygons are boxes."
        yield Advice("fallbacks", "Many polygons fell back", f"{text} Try a larger segmenter.", "--segmenter MODEL")
    if iou is not None and iou < _LOW_POLYGON_IOU:
        text = f"Their mean IoU with the dataset's masks is {iou:.0f}%. Sort the gallery by worst masks to see why."
        yield Advice("polygon_iou", "The polygons fit poorly", text, "--segmenter MODEL")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
