"""An export from start to end. Nothing is written until it has passed its checks."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ...cache import PriorCache
from ...cache.files import write_whole
from ...configs.errors import DatasetError, SettingsError
from ...configs.settings import MachineSettings
from ...pipeline.datasets import Dataset, Split
from ...pipeline.progress import track
from ..checkpoint import Model, ModelCard
from ..evaluation import Evaluation, evaluate
from ..inference import Batches
from ..metrics import Scores
from ..model.fusing import fuse
from . import Precision, check_destination
from .checks import Trial, agreement
from .graph import finished, trace
from .interface import exported_card, metadata
from .precision import Feed, to_float16, to_int8
from .runtime import OnnxModel, feed

log = logging.getLogger(__name__)

# In fractions of the canvas, and in score. int8's only catches a broken graph; its AP says how good it is.
_TOLERANCES = {Precision.FP32: 0.002, Precision.FP16: 0.05, Precision.INT8: 0.3, Precision.INT8_SYMMETRIC: 0.3}
_CALIBRATION_IMAGES, _UNLABELLED_IMAGES = 32, 100
_ON_CPU = MachineSettings(device="cpu")


@dataclass(frozen=True)
class Measured:
    """The file beside PyTorch, both with the same priors and budget."""

    split: str
    images: int
    scores: Scores | None  # the file's; None without labels
    pytorch: Scores | None
    agreement: float | None  # None if PyTorch shows no detection to agree with


@dataclass(frozen=True)
class ExportSummary:
    path: Path
    card: ModelCard
    precision: Precision
    difference: float  # from PyTorch, on the trial's images
    measured: Measured | None  # None without a dataset

    def as_json(self) -> dict[str, Any]:
        measured = self.measured
        scores, pytorch = (measured.scores, measured.pytorch) if measured else (None, None)
        return (scores.as_json() if scores else {"AP": None}) | {
            "AP_pytorch": pytorch and pytorch.figures["AP"],
            "agreement": measured and measured.agreement,
            "images": measured.images if measured else 0,
            "difference": self.difference,
            "file": str(self.path),
            "bytes": self.path.stat().st_size,
            "precision": self.precision,
            "with_priors": self.card.priors is not None,
            "budget": self.card.settings.decoder.budget,
        }


def export(
    model: Model,
    out: Path | str,
    dataset: Dataset | None = None,
    cache: PriorCache | None = None,
    *,
    with_priors: bool = False,
    precision: Precision | str = Precision.FP32,
    budget: str | None = None,
    machine: MachineSettings | None = None,
    overwrite: bool = False,
) -> ExportSummary:
    """Writes one ONNX file. It is scored on `dataset`, for which a file `with_priors` also needs their `cache`.

    int8 is calibrated on the dataset's training images, and needs no labels.
    """
    out, precision = Path(out), Precision(precision)
    check_destination(out, overwrite)
    if with_priors and model.card.priors is None:
        raise SettingsError("This model takes no priors. Leave out --with-priors.")
    if precision.is_calibrated and (dataset is None or "train" not in dataset.splits):
        raise DatasetError("int8 is calibrated on training images. Give --dataset with a train split, or bare images.")
    model = Model(exported_card(model.card, with_priors, budget), model.with_budget(budget).network)
    out.parent.mkdir(parents=True, exist_ok=True)

    # PyTorch goes first, so that a fault in the dataset or the cache shows at once.
    scored = _to_score(dataset) if dataset and (cache is not None or not with_priors) else None
    reference = scored and _evaluate(scored, cache, model, machine)
    content, difference = _convert(model, precision, dataset)
    measured = None
    if scored and reference:
        (split,), done = scored.splits.values(), _evaluate(scored, cache, OnnxModel.of(content, str(out), machine))
        agreed = agreement(scored, split, reference.detections, done.detections, model.card.thresholds)
        measured = Measured(split.name, len(split), done.scores, reference.scores, agreed)

    check_destination(out, overwrite)  # minutes may have passed
    write_whole(out, content)
    return ExportSummary(out, model.card, precision, difference, measured)


def _convert(model: Model, precision: Precision, dataset: Dataset | None) -> tuple[bytes, float]:
    """The file's content, and its difference from PyTorch."""
    model.network.cpu().eval()
    card, trial = model.card, Trial(model)
    if precision is Precision.FP16:
        trial.check_float16_range(fuse(model.network))

    def checked(graph: ir.Model, precision: Precision) -> tuple[bytes, float]:
        content = finished(graph, metadata(card, precision))
        return content, trial.check(OnnxModel.of(content, f"the {precision} graph", _ON_CPU), _TOLERANCES[precision])

    log.info("Tracing the graph")
    graph = trace(model)
    exact = checked(graph, Precision.FP32)  # in any case, as a lower precision's tolerance could hide a wrong graph
    if precision is Precision.FP32:
        return exact
    if precision is Precision.FP16:
        return checked(to_float16(graph), precision)
    assert dataset is not None
    feeds = _calibration_feeds(card, dataset.split("train"))
    return checked(to_int8(graph, feeds, symmetric=precision is Precision.INT8_SYMMETRIC), precision)


def _calibration_feeds(card: ModelCard, train: Split) -> Iterator[Feed]:
    """No priors are needed, as nothing that is quantised sees them."""
    chosen, used = _spread(len(train), _CALIBRATION_IMAGES), 0
    batches = Batches(card, train, None, size=1)
    for _, batch, failures in track(map(batches, chosen.tolist()), "Calibrating on train", len(chosen)):
        if batch is None:
            log.warning("%s", failures[0])
        else:
            used += 1
            yield feed(card, batch.images, None)
    if not used:
        raise DatasetError("None of the training images for calibration can be read. See `damm check`.")


def _to_score(dataset: Dataset) -> Dataset:
    """With its validation split alone. Where it has none, some other images stand in, without their labels."""
    split = dataset.splits.get("val")
    if split is None or not split.labelled:
        split = split or next(iter(dataset.splits.values()))
        others = np.setdiff1d(np.arange(len(split)), _spread(len(split), _CALIBRATION_IMAGES))
        split = split.take(others[_spread(len(others), _UNLABELLED_IMAGES)]) if len(others) else split
        split = replace(split, labelled=False)
    return replace(dataset, splits={split.name: split})


def _evaluate(
    scored: Dataset, cache: PriorCache | None, model: Model | OnnxModel, machine: MachineSettings | None = None
) -> Evaluation:
    return evaluate(scored, cache, model, split=next(iter(scored.splits)), machine=machine)


def _spread(total: int, count: int) -> NDArray[np.int64]:
    """At most `count` indices, evenly spaced, as neighbours are often frames of one scene."""
    return np.linspace(0, total - 1, min(count, total)).astype(np.int64)
