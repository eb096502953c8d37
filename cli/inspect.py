import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..configs.errors import SettingsError
from ..detector.run_files import run_folder_of
from . import options
from .evaluate import open_for_model
from .output import describe_pictures, print_json

if TYPE_CHECKING:
    from ..cache import PriorCache
    from ..configs.settings import Settings
    from ..viewer import Run

log = logging.getLogger(__name__)

_DEFAULT_PORT = 8765
_SAMPLE_IMAGES = 20


def inspect(
    path: options.DatasetPath,
    model: Annotated[Path | None, Option("--model", metavar="RUN", help="Also show this run's mistakes.")] = None,
    port: Annotated[int, Option("--port", min=0, max=65535, metavar="N", help="0 for any free one.")] = _DEFAULT_PORT,
    out: Annotated[
        Path | None,
        Option("--out", metavar="PATH", help="Write FILE.html to send to someone, or a folder of pictures."),
    ] = None,
    split: Annotated[str | None, Option("--split", help="train, val or test; all of them.")] = None,
    limit: Annotated[
        int | None, Option("--limit", min=1, metavar="N", help="Images of each split; all, or 20 with --out.")
    ] = None,
    threshold: Annotated[
        float | None, Option("--threshold", min=0, max=1, metavar="SCORE", help="Lowest score to draw.")
    ] = None,
    cache: options.Cache = None,
    variant: options.Variant = None,
    classes: options.Classes = None,
    proposer: options.Proposer = None,
    segmenter: options.Segmenter = None,
    format: options.Format = None,
    frame_step: options.FrameStep = None,
    as_json: options.Json = False,
) -> None:
    """Look at the cached polygons, how good they are, and a run's mistakes, in the browser."""
    from ..viewer import Inspection, Run, Server, describe, draw_pictures, write_copy
    from . import inputs

    if run_folder_of(path):
        raise SettingsError(f"{path} is a run. Name its dataset first: `damm inspect DATASET --model {path}`.")
    if not path.exists():
        inputs.open_dataset(path)  # names the real cause, rather than the cache that is missing because of it
    settings = inputs.read_settings(None, None, None, proposer=proposer, segmenter=segmenter)
    run = Run(model) if model else None
    priors = _open_priors(inputs.cache_folder(path, cache), settings, options.class_names(classes), variant, run)
    if run:
        open_dataset = partial(open_for_model, path, run.card, None, format=format, frame_step=frame_step)
    else:
        names = priors and priors.variant.classes
        open_dataset = partial(inputs.open_dataset, path, classes=names, format=format, frame_step=frame_step)

    def open_inspection(limit: int | None) -> Inspection:
        return Inspection(open_dataset(limit=limit, masks=True), priors, run, split=split)

    if out and out.suffix.lower() not in (".html", ".htm"):
        if run or not priors:
            raise SettingsError("Pictures show only the priors. With --model, give --out a name that ends in .html.")
        count = limit or _SAMPLE_IMAGES
        pictures = draw_pictures(open_dataset(), priors, out, split=split, limit=count, threshold=threshold)
        if as_json:
            print_json(vars(pictures) | {"paths": [str(one) for one in pictures.paths]})
        else:
            print(f"{describe_pictures(pictures, out)}\nFor the whole page as one file, give --out FILE.html.")
    elif out:
        inspection = open_inspection(None)
        count = write_copy(inspection, out, images=limit or _SAMPLE_IMAGES, threshold=threshold)
        message = f"{out} ({out.stat().st_size / 1e6:.0f} MB) holds the figures and {count} images. It needs no server."
        print_json(describe(inspection)) if as_json else print(message)
    elif as_json:
        inspection = open_inspection(limit)
        inspection.read()
        print_json(describe(inspection))
    else:
        with Server(priors, port, threshold) as server:
            print(server.address, flush=True)
            log.info("From another machine: ssh -L %d:127.0.0.1:%d HOST. Ctrl-C stops it.", server.port, server.port)
            server.show(open_inspection(limit))


def _open_priors(
    folder: Path, settings: Settings, classes: list[str] | None, variant: str | None, run: Run | None
) -> PriorCache | None:
    """A run's own priors, unless others are named. A run can also be shown without any."""
    from ..cache import PriorCache, choose_variant, list_variants

    if run and not variant:
        if run.card.priors is None:
            return None
        variant = run.card.priors.id
        if variant not in [one.id for one in list_variants(folder)]:
            log.info("%s does not hold priors of this run, so only the model is shown; see --cache.", folder)
            return None
    return PriorCache(folder, choose_variant(folder, settings, classes, variant))
