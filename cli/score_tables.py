"""Scores as tables on stdout."""

from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

from ..detector.metrics import Scores
from .terminal import print_table

_HEADLINE_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "MR-2")
_SIZES = {"small": "s", "medium": "m", "large": "l"}


def _print_heading(console: Console, scores: Scores) -> None:
    scope = "image and class" if scores.protocol == "coco" else "image"
    cap = f"at most {scores.max_detections} detections per {scope}" if scores.max_detections else "no cap on detections"
    console.print(Text(scores.title, style="bold"))
    console.print(Text(f"{scores.images:,} {'image' if scores.images == 1 else 'images'}, {cap}, figures in percent"))
    for note in scores.notes:
        console.print(Text(note, style="yellow"))
    if "MR-2" in scores.figures:
        console.print(Text("MR-2 is the log-average miss rate: lower is better."))


def _print_protocol(console: Console, scores: Scores) -> None:
    _print_heading(console, scores)
    recall, recall_header = scores.recall, f"recall at IoU {scores.recall.iou:g}"
    by_size = [name for name in ("AP", "AR") if f"{name}s" in scores.figures]
    sized = {name + suffix for name in by_size for suffix in _SIZES.values()}
    overall = {name: value for name, value in scores.figures.items() if name not in sized}
    if "AR" in overall:
        overall[f"AR{scores.max_detections}"] = overall.pop("AR")
    print_table(console, [*overall, recall_header], [[*overall.values(), recall.overall]])
    print_table(
        console,
        ["size", *by_size, recall_header],
        (
            [size, *(scores.figures[name + suffix] for name in by_size), recall.by_size[size]]
            for size, suffix in _SIZES.items()
        ),
    )
    if recall.by_occlusion:
        print_table(console, ["occlusion", recall_header], recall.by_occlusion.items())
    if len(scores.classes) > 1:
        print_table(
            console,
            ["class", "objects", "AP", "AP50", recall_header],
            ([name, row.objects, row.ap, row.ap50, row.recall] for name, row in scores.classes.items()),
        )


def _print_compared(console: Console, rows: Mapping[str, Scores]) -> None:
    first = next(iter(rows.values()))
    _print_heading(console, first)
    names = [name for name in _HEADLINE_FIGURES if name in first.figures]
    print_table(
        console,
        ["", *names, "recall"],
        ([label, *(row.figures[name] for name in names), row.recall.overall] for label, row in rows.items()),
    )
    if len(first.classes) > 1:
        columns = [row.per_class for row in rows.values()]
        print_table(
            console,
            ["AP by class", "objects", *rows],
            ([name, row.objects, *(column.get(name) for column in columns)] for name, row in first.classes.items()),
        )


def print_scores(scores: Scores) -> None:
    """The full report: the protocol asked for, then COCO's."""
    console = Console()
    _print_protocol(console, scores)
    if scores.coco:
        console.print()
        _print_protocol(console, scores.coco)


def print_comparison(rows: Mapping[str, Scores]) -> None:
    """Headline figures and AP by class for several detectors, all scored on one split by one protocol."""
    console = Console()
    _print_compared(console, rows)
    if coco_rows := {label: row.coco for label, row in rows.items() if row.coco}:
        console.print()
        _print_compared(console, coco_rows)
