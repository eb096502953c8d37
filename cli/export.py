import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..configs.errors import CacheError, DatasetError, SettingsError
from ..detector.export import SUFFIX, Precision, check_destination, is_onnx
from ..detector.run_files import MODEL
from . import options
from .evaluate import open_for_model
from .output import print_json

if TYPE_CHECKING:
    from ..detector.export.exporting import ExportSummary

log = logging.getLogger(__name__)


def export(
    source: Annotated[Path, Argument(metavar="RUN", help="A run folder or checkpoint file.")],
    out: Annotated[Path | None, Option("--out", metavar="FILE", help="The ONNX file; beside the checkpoint.")] = None,
    with_priors: Annotated[bool, Option("--with-priors", help="Take priors as inputs, beside the images.")] = False,
    precision: Annotated[
        Precision, Option("--precision", help="int8 is for processors, and int8-symmetric for TensorRT.")
    ] = Precision.FP32,
    budget: options.Budget = None,
    path: Annotated[
        Path | None, Option("--dataset", metavar="DATASET", help="To score and calibrate on; the run's own.")
    ] = None,
    cache: options.Cache = None,
    limit: options.Limit = None,
    format: options.Format = None,
    frame_step: options.FrameStep = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as one ONNX file, check it against PyTorch, and score it."""
    if is_onnx(source):
        raise SettingsError(f"{source} is an ONNX file already. Give the run that it came from.")
    checkpoint = source / MODEL if source.is_dir() else source
    if out is None or out.is_dir():
        parts = [checkpoint.stem, *["priors"] * with_priors, *[precision] * (precision is not Precision.FP32)]
        out = (out or checkpoint.parent) / ("-".join(parts) + SUFFIX)
    check_destination(out, overwrite)

    from ..detector.checkpoint import load_model
    from ..detector.export.exporting import export
    from ..detector.export.origin import Origin
    from . import inputs

    machine, model = inputs.read_settings(None, None, None, device=device).machine, load_model(source)
    origin, dataset, priors = Origin(dataset=path) if path else Origin.of(source), None, None
    if origin:
        given = {"format": format, "frame_step": frame_step, "limit": limit}
        reading = {name: value or getattr(origin, name) for name, value in given.items()}
        # What was only remembered may be gone, and the file is worth having without its score.
        try:
            dataset = open_for_model(origin.dataset, model.card, None, **reading)
            folder = inputs.cache_folder(origin.dataset, cache or origin.cache)
            priors = model.card.open_priors(folder) if with_priors else None
        except DatasetError as error:
            if path:
                raise
            log.warning("The run's dataset cannot be used: %s", error)
        except CacheError:
            if cache:
                raise CacheError(f"{cache} lacks this model's priors. Give the cache that it was trained on.") from None

    choices = {"with_priors": with_priors, "precision": precision, "budget": budget, "overwrite": overwrite}
    summary = export(model, out, dataset, priors, machine=machine, **choices)
    if summary.measured is None:
        log.warning("No AP was measured. For that, give %s.", "--cache, with its priors" if dataset else "--dataset")
    print_json(summary.as_json()) if as_json else _print_summary(summary)


def _print_summary(summary: ExportSummary) -> None:
    from .score_tables import print_comparison

    card, measured, (width, height) = summary.card, summary.measured, summary.card.canvas
    priors = "with priors" if card.priors else "without priors"
    print(
        f"Wrote {summary.path} ({summary.path.stat().st_size / 1e6:.1f} MB): {summary.precision}, {width}x{height}, "
        f"{priors}, budget {card.settings.decoder.budget}\n"
        f"In a trial batch, its boxes and scores differ from PyTorch's by {summary.difference:.1g}."
    )
    if measured is None:
        return
    where = f"{measured.images:,} {measured.split} images"
    if measured.agreement is None:
        print(f"PyTorch shows no detection in {where}, so there is no agreement to measure.")
    else:
        print(f"Agreement with PyTorch's detections in {where}: {measured.agreement:.1f} of 100.")
    if measured.scores and measured.pytorch:
        print()
        print_comparison({f"ONNX {priors}": measured.scores, f"PyTorch {priors}": measured.pytorch})
    else:
        print("No AP was measured, as the dataset has no validation labels.")
