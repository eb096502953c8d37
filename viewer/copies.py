"""The page as one file that opens anywhere: a sample to send to someone, and a run's report."""

import base64
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..cache import PriorCache
from ..cache.files import write_whole
from ..configs.errors import DammError
from ..detector.metrics import Scores
from ..detector.run_files import MODEL
from ..pipeline.datasets import Dataset
from ..pipeline.datasets.files import peek
from ..pipeline.progress import track
from .details import describe_image, image_jpeg
from .figures import describe_priors
from .gallery import Query, order
from .inspection import Inspection
from .page import MARK, describe_page, describe_run_with_curves, render_page
from .runs import Run

log = logging.getLogger(__name__)

REPORT = "report.html"

_WORST_IMAGES = 12
_MOST_IMAGES = 500  # a browser reads the whole file into one string
_LONGEST_SIDE, _JPEG_QUALITY = 1600, 80


def write_copy(inspection: Inspection, path: Path | str, *, images: int = 20, threshold: float | None = None) -> int:
    """Writes all the figures, and `images` of each split that range from the worst to the best. Returns how many."""
    path, chosen = Path(path), []
    _require_replaceable(path)
    if sum(min(images, len(split)) for split in inspection.splits.values()) > _MOST_IMAGES:
        raise DammError(f"A copy holds at most {_MOST_IMAGES} images. Lower --limit, or choose a --split.")
    inspection.read()
    for split in inspection.splits:
        ranked = _worst_first(inspection, split)
        chosen += ranked[np.linspace(0, len(ranked) - 1, min(images, len(ranked))).round().astype(int)].tolist()
    if not chosen:
        raise DammError("Nothing is stored for these images. Run `damm precompute`, or `damm eval --model`, first.")
    return _write(inspection, path, chosen, threshold)


def write_report(
    dataset: Dataset, cache: PriorCache | None, run: Path | str, scores: Mapping[str, Scores] | None = None
) -> Path:
    """Writes `report.html` in a finished run's folder, for the validation split, unless it is already there.

    `scores`, by `priors`, `with_priors` and `without_priors`, spares scoring them again.
    """
    path = Path(run) / REPORT
    _require_replaceable(path)
    if not path.exists() or path.stat().st_mtime < (Path(run) / MODEL).stat().st_mtime:
        inspection = Inspection(dataset, cache, Run(run), split="val")
        inspection.read(with_scores=scores is None)
        if scores is not None:
            inspection.scores = {"val": dict(scores)}
        _write(inspection, path, _worst_first(inspection, "val")[:_WORST_IMAGES].tolist(), None)
    return path


def _require_replaceable(path: Path) -> None:
    if path.exists() and MARK.encode() not in peek(path, 1024):
        raise DammError(f"{path} exists, and damm did not write it. Move it away, or write elsewhere.")


def _worst_first(inspection: Inspection, split: str) -> NDArray[np.int64]:
    """The split's images, for the first subject that has any."""
    for subject in inspection.subjects:
        if (covered := inspection.covered[subject])[inspection.numbers(split)].any():
            threshold = inspection.tally(subject).default_threshold()
            ranked = order(inspection, Query(subject, threshold, split, sort="mistakes"))
            return ranked[covered[ranked]]
    return np.zeros(0, np.int64)


def _write(inspection: Inspection, path: Path, numbers: list[int], threshold: float | None) -> int:
    images = {}
    for number in track(sorted(numbers), "Copying images", len(numbers)):
        try:
            pixels = base64.b64encode(image_jpeg(inspection, number, _LONGEST_SIDE, _JPEG_QUALITY)).decode()
            details = describe_image(inspection, number, with_masks=True)
            images[number] = details | {"pixels": f"data:image/jpeg;base64,{pixels}"}
        except DammError as error:
            log.warning("Skipped: %s", error)
    splits = [None, *inspection.splits] if inspection.cache else []
    contents = {
        "about": describe_page(inspection, threshold),
        "overviews": {split or "": describe_priors(inspection, split) for split in splits},
        "run": describe_run_with_curves(inspection),
        "images": images,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, render_page(contents))
    return len(images)
