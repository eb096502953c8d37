"""What commands print on stdout."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..detector.training import RunSummary
    from ..pipeline.precompute import PrecomputeSummary
    from ..viewer import Pictures


def print_json(fields: Mapping[str, Any]) -> None:
    print(json.dumps(fields, allow_nan=False))


def describe_precompute(summary: PrecomputeSummary) -> str:
    return (
        f"{summary.priors:,} priors for {summary.images:,} images in {summary.cache.folder} ({summary.computed:,} "
        f"computed, {summary.reused:,} reused, {summary.failed:,} failed, {summary.seconds:.0f} s)"
    )


def describe_pictures(pictures: Pictures, out: object) -> str:
    return (
        f"{len(pictures.paths)} pictures in {out}: {pictures.drawn:,} priors drawn, "
        f"{pictures.hidden:,} below --threshold {pictures.threshold:g} left out"
    )


def print_run(summary: RunSummary, report: Path | None, as_json: bool) -> None:
    from .score_tables import print_comparison

    if as_json:
        print_json(summary.as_json() | {"report": report and str(report)})
        return
    print(f"Model: {summary.folder} ({summary.steps:,} steps)\n")
    if summary.priors_alone is None:
        print_comparison({"model": summary.without_priors})
    else:
        rows = {"priors alone": summary.priors_alone, "model with priors": summary.with_priors}
        print_comparison(rows | {"model without priors": summary.without_priors})
    if report:
        print(f"\nReport: {report}")
