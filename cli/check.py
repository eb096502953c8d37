"""`damm check`: what was read, and what is wrong with it."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Option

from . import options
from .output import print_json
from .terminal import escaped, print_table

if TYPE_CHECKING:
    from ..pipeline.datasets import Report

_PROBLEMS_OF_A_KIND = 20


def check(
    dataset: options.DatasetPath,
    format: options.Format = None,
    classes: options.Classes = None,
    frame_step: options.FrameStep = None,
    limit: options.Limit = None,
    list_all: Annotated[bool, Option("--all", help="List every problem, not the first 20 of each kind.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what a dataset holds, and what is wrong with it."""
    from ..pipeline.datasets import check_dataset

    names = options.class_names(classes)
    report = check_dataset(dataset, format=format, classes=names, frame_step=frame_step, limit=limit)
    if as_json:
        print_json(report.as_json())
        return
    console = Console(markup=False, highlight=False, emoji=False)
    is_labelled = any(split.labelled for split in report.splits.values())
    scoring = f"scored by the {report.protocol} protocol" if is_labelled else "without labels"
    console.print(escaped(f"{report.root}: {report.format} format, {scoring}"), soft_wrap=True)
    _print_counts(console, report)
    for line in (*_crowded_lines(report), *_problem_lines(report, None if list_all else _PROBLEMS_OF_A_KIND)):
        console.print(escaped(line), soft_wrap=True)


def _print_counts(console: Console, report: Report) -> None:
    rows = []
    for name, split in report.splits.items():
        counts = (split.boxes, split.ignored, split.dropped, *split.sizes.values(), split.median_side)
        rows.append((name, split.images, *(counts if split.labelled else ("unlabelled",))))
    headers = ("split", "images", "boxes", "ignored", "dropped", "small", "medium", "large", "median side")
    print_table(console, headers, rows)
    if labelled := {name: split.per_class for name, split in report.splits.items() if split.labelled}:
        rows = [(name, *(counts[name] for counts in labelled.values())) for name in report.classes]
        print_table(console, ("class", *labelled), rows)


def _crowded_lines(report: Report) -> Iterator[str]:
    images = [
        (count, name, path) for name, split in report.splits.items() for path, count in split.most_crowded.items()
    ]
    if images:
        yield from ("", "Most crowded images")
        for count, name, path in sorted(images, key=lambda image: -image[0])[:5]:
            yield f"  {count:,} {'box' if count == 1 else 'boxes'}: {_shorten(path, report.root)} ({name})"


def _problem_lines(report: Report, most: int | None) -> Iterator[str]:
    for kind, group in groupby(report.problems, lambda problem: problem.kind):
        problems = list(group)
        yield from ("", f"{kind.capitalize()} ({len(problems):,})")
        yield from (f"  {_shorten(str(problem), report.root)}" for problem in problems[:most])
        if most and len(problems) > most:
            yield f"  and {len(problems) - most:,} more; --all lists them"
    if all(problem.kind == "note" for problem in report.problems):
        yield from ("", "No problems found.")


def _shorten(text: str, root: Path) -> str:
    return text.replace(f"{root}/", "") if root.name else text
