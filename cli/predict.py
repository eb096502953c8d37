from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..configs.errors import SettingsError
from . import options
from .output import print_json

if TYPE_CHECKING:
    from ..detector.prediction import PredictionSummary


def predict(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Images, videos, folders or glob patterns.")],
    model: Annotated[Path, Option("--model", metavar="RUN", help="A run folder, checkpoint or ONNX file.")],
    out: Annotated[Path | None, Option("--out", metavar="DIR", help="Where to write; a new runs/predict/N.")] = None,
    save: Annotated[str, Option("--save", metavar="A,B", help="Any of coco, csv, yolo and drawn.")] = "coco,drawn",
    threshold: Annotated[
        float | None, Option("--threshold", metavar="SCORE", help="Lowest score to keep; each class's own.")
    ] = None,
    priors: Annotated[
        str, Option("--priors", metavar="FROM", help="cache, live, none, or auto: cached if they are, else live.")
    ] = "auto",
    without_priors: Annotated[bool, Option("--without-priors", help="The same as --priors none.")] = False,
    refresh: Annotated[int, Option("--refresh", metavar="N", help="In videos, make priors every Nth frame.")] = 1,
    polygons: Annotated[bool, Option("--polygons", help="Draw and write the priors' polygons too.")] = False,
    tiles: Annotated[bool, Option("--tiles", help="Also look at large images in overlapping tiles.")] = False,
    budget: options.Budget = None,
    split: Annotated[str | None, Option("--split", help="Read SOURCE as a dataset, and use its ids.")] = None,
    limit: Annotated[int | None, Option("--limit", min=1, metavar="N", help="Images, and frames a video.")] = None,
    cache: Annotated[Path | None, Option("--cache", metavar="DIR", help="Where priors are; beside the run.")] = None,
    proposer: Annotated[str | None, Option("--proposer", metavar="MODEL", help="Where the model's now is.")] = None,
    segmenter: Annotated[str | None, Option("--segmenter", metavar="MODEL", help="Where the model's now is.")] = None,
    device: options.Device = None,
    precision: Annotated[str, Option("--precision", help="bfloat16, float16, or auto for the fastest.")] = "float32",
    compile: Annotated[bool, Option("--compile", help="Spend a minute on torch.compile first.")] = False,
    as_json: options.Json = False,
) -> None:
    """Find objects in images and videos."""
    from ..detector import prediction
    from . import inputs

    if split and len(sources) > 1:
        raise SettingsError("--split takes one dataset.")
    detector = prediction.Detector(
        model,
        priors="none" if without_priors else priors.lower(),
        cache=cache,
        threshold=threshold,
        tiles=tiles,
        budget=budget,
        device=device or "auto",
        precision=precision.lower(),
        compile=compile,
        proposer=proposer,
        segmenter=segmenter,
    )
    source = sources
    if split:  # its category ids too may differ from those that the model was trained with
        dataset = inputs.open_dataset(sources[0], classes=detector.classes)
        source, detector.category_ids = dataset.split(split), dataset.category_ids
    out = out or next(folder for number in count(1) if not (folder := Path("runs", "predict", str(number))).exists())
    kinds = options.class_names(save.lower()) or []
    summary = prediction.predict(detector, source, out, save=kinds, polygons=polygons, refresh=refresh, limit=limit)
    print_json(summary.as_json()) if as_json else print(_describe(summary))
    if summary.failed:
        raise typer.Exit(1)


def _describe(summary: PredictionSummary) -> str:
    seconds = dict(summary.seconds)
    loading, images = seconds.pop("loading"), max(1, summary.images)
    costs = ", ".join(f"{stage} {1000 * spent / images:,.0f}" for stage, spent in seconds.items())
    return (
        f"{summary.detections:,} detections in {summary.images:,} images, written to {summary.out}"
        f"{f' ({summary.failed:,} files failed)' if summary.failed else ''}\n"
        f"Priors: {', '.join(f'{origin} for {count:,}' for origin, count in summary.priors.items()) or 'none'}\n"
        f"{1000 * sum(seconds.values()) / images:,.0f} ms an image ({costs}), after {loading:.1f} s of loading"
    )
