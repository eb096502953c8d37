import glob
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ..configs.errors import DatasetError, SettingsError
from ..configs.spelling import same_names
from . import options
from .output import print_json
from .terminal import escaped

if TYPE_CHECKING:
    from ..detector.checkpoint import ModelCard
    from ..pipeline.datasets import Dataset
    from ..viewer.runs import Card

log = logging.getLogger(__name__)


def evaluate(
    path: options.DatasetPath,
    model: Annotated[Path | None, Option("--model", metavar="RUN", help="A run, checkpoint or ONNX file.")] = None,
    results: Annotated[Path | None, Option("--results", metavar="FILE", help="Anyone's detections.")] = None,
    without_priors: Annotated[bool, Option("--without-priors", help="Give the model no priors.")] = False,
    budget: options.Budget = None,
    split: Annotated[str, Option("--split", help="train, val or test.")] = "val",
    protocol: options.Protocol = None,
    max_detections: Annotated[int | None, Option("--max-detections", min=1, metavar="N", help="The cap.")] = None,
    out: Annotated[Path | None, Option("--out", metavar="DIR", help="Write results and submission files.")] = None,
    cache: options.Cache = None,
    variant: options.Variant = None,
    classes: options.Classes = None,
    proposer: options.Proposer = None,
    segmenter: options.Segmenter = None,
    limit: options.Limit = None,
    format: options.Format = None,
    frame_step: options.FrameStep = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Score a model, a results file, or else the priors alone."""
    from ..detector import metrics
    from ..detector.evaluation import Evaluation, evaluate
    from ..pipeline.progress import IS_LATER_RANK
    from . import inputs
    from .score_tables import print_scores

    if model and results:
        raise SettingsError("Give --model or --results, not both.")
    if (without_priors or budget is not None) and not model:
        raise SettingsError(f"{'--without-priors' if without_priors else '--budget'} needs --model.")
    if results and out and _would_replace(results, out, split):
        raise SettingsError(f"--out {out} would overwrite {results}. Give another folder.")
    settings = inputs.read_settings(None, None, None, proposer=proposer, segmenter=segmenter, device=device)
    reading: dict[str, Any] = {"format": format, "frame_step": frame_step, "limit": limit}
    names, loaded, priors, ranks = options.class_names(classes), None, None, None
    if results:
        subject, dataset = str(results), inputs.open_dataset(path, classes=names, **reading)
    elif model:
        from ..detector.loading import open_model
        from ..pipeline.ranks import Ranks

        loaded, ranks = open_model(model, budget, settings.machine), Ranks.launched()
        without_priors = without_priors or loaded.card.priors is None
        subject = f"{model}, {'without' if without_priors else 'with'} priors"
        dataset, folder = open_for_model(path, loaded.card, names, **reading), inputs.cache_folder(path, cache)
        if not without_priors and (variant or proposer or segmenter):
            priors = inputs.PriorCache(folder, inputs.choose_variant(folder, settings, dataset.classes, variant))
        elif not without_priors:
            priors = loaded.card.open_priors(folder)
    else:
        dataset, priors = inputs.open_with_priors(path, cache, variant, classes, settings, **reading)
        subject = f"The priors alone: {priors.variant.describe()}"

    images = dataset.split(split)
    if not images.labelled and not out:
        raise DatasetError(f"The {split} split has no labels to score against. Add --out DIR to write its results.")
    if results:
        # Results may cover images and classes that the options left out.
        own_classes = names if dataset.format == "images" else None
        whole = inputs.open_dataset(path, format=format, classes=own_classes) if names or limit or frame_step else None
        detections = metrics.read_results(results, dataset, images, whole=whole)
        done = Evaluation.of(dataset, images, detections, protocol, max_detections)
    else:
        done = evaluate(
            dataset,
            priors,
            loaded,
            split=split,
            machine=settings.machine,
            protocol=protocol,
            max_detections=max_detections,
            run=model if budget is None else None,  # the viewer shows the run as it was trained
            ranks=ranks,
        )
    if IS_LATER_RANK:
        return

    if out:
        written = metrics.write_submission(out, dataset, images, done.detections)
        metrics.write_results(out / "detections.json", dataset, images, done.detections)
        log.info("Wrote %s, and %d submission files beside it", out / "detections.json", len(written))
    if as_json:
        print_json(done.scores.as_json() if done.scores else {"images": len(images)})
    elif done.scores:
        print(f"{escaped(subject)}\nSplit: {split}, read as {dataset.format}")
        print_scores(done.scores)


def open_for_model(path: Path, card: ModelCard | Card, names: list[str] | None, **reading: Any) -> Dataset:
    """With the model's classes, unless `names` are others."""
    from .inputs import open_dataset

    same_classes = names is None or same_names(names, card.classes)
    dataset = open_dataset(path, classes=card.classes if same_classes else names, **reading)
    if reading["format"] is None and (card.dataset_format or "").startswith(f"{dataset.format}-"):
        # The same files read another way, such as CrowdHuman's visible boxes: score what the model learned.
        reading["format"] = card.dataset_format
        return open_dataset(path, classes=dataset.classes, **reading)
    return dataset


def _would_replace(results: Path, out: Path, split: str) -> bool:
    """`--out` writes detections.json, and a folder named after the benchmark and the split."""
    source = results.resolve()
    written = [out, out / "detections.json"]
    folders = (folder.resolve() for folder in out.glob(f"*-{glob.escape(split)}"))
    return source in map(Path.resolve, written) or any(map(source.is_relative_to, folders))
