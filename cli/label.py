from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from . import options
from .output import print_json


def label(
    path: options.DatasetPath,
    to: Annotated[str, Option("--to", metavar="FORMAT", help="coco, yolo or yolo-polygons.")] = "coco",
    out: Annotated[Path | None, Option("--out", metavar="DIR", help="A new folder; runs/DATASET/labelled.")] = None,
    threshold: Annotated[
        float | None, Option("--threshold", min=0, max=1, metavar="SCORE", help="Lowest score to keep; worked out.")
    ] = None,
    split: Annotated[str | None, Option("--split", help="train, val or test; all of them.")] = None,
    cache: options.Cache = None,
    variant: options.Variant = None,
    classes: options.Classes = None,
    proposer: options.Proposer = None,
    segmenter: options.Segmenter = None,
    limit: options.Limit = None,
    format: options.Format = None,
    frame_step: options.FrameStep = None,
    as_json: options.Json = False,
) -> None:
    """Write the cached priors as a model-labelled dataset, to correct in a labelling tool."""
    from ..detector.labelling import write_labels
    from . import inputs

    settings = inputs.read_settings(None, None, None, proposer=proposer, segmenter=segmenter)
    reading = {"format": format, "frame_step": frame_step, "limit": limit}
    dataset, priors = inputs.open_with_priors(path, cache, variant, classes, settings, **reading)
    out = out or inputs.default_folder(path) / "labelled"
    done = write_labels(dataset, priors, out, to=to.lower(), split=split, threshold=threshold)
    if as_json:
        print_json(vars(done) | {"out": str(out)})
    else:
        print(
            f"{done.objects:,} model-labelled objects in {done.images:,} images in {out} "
            f"(--threshold {done.threshold:g}, {done.failed:,} failed)"
        )
    if done.failed:
        raise typer.Exit(1)
