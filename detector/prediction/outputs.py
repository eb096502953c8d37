"""The files that a prediction writes, as it goes."""

import csv
import json
import logging
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO
from uuid import uuid4

import numpy as np
from PIL.Image import Image

from ...configs.errors import DammError, SettingsError
from ...configs.spelling import suggest
from ..evaluation import best_class_only, ignores_class
from ..metrics.results.writing import coco_entries
from .detector import Detector
from .drawing import draw
from .films import filming
from .results import Found, Prediction
from .sources import Input

log = logging.getLogger(__name__)

KINDS = {"coco": "detections.json", "csv": "detections.csv", "yolo": "labels", "drawn": "drawn"}


def holds_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in KINDS.values())


class Outputs:
    def __init__(
        self, folder: Path, kinds: Collection[str], detector: Detector, polygons: bool, files: ExitStack
    ) -> None:
        self._folder, self._kinds, self._detector, self._polygons = folder, kinds, detector, polygons
        self._film: Callable[[Image], object] | None = None
        self.images, self.detections, self._separator = 0, 0, "\n"
        if "coco" in kinds:
            self._coco = files.enter_context(self._open(KINDS["coco"]))
            self._coco.write("[")
            files.callback(self._coco.write, "\n]\n")
        if "csv" in kinds:
            self._table = csv.writer(files.enter_context(self._open(KINDS["csv"])))
            self._table.writerow(["file", "frame", "class_id", "class", "score", "x1", "y1", "x2", "y2"])

    def add(self, source: Input, image: Image, found: Found) -> None:
        objects = self._detector.objects(found)
        self.images, self.detections = self.images + 1, self.detections + len(objects)
        if "coco" in self._kinds:
            is_scored = self._detector.threshold is None and source.frame is None
            self._add_coco(source, self._for_scoring(found) if is_scored else objects)
        class_ids = np.array(self._detector.category_ids)[objects.class_ids].tolist()
        if "csv" in self._kinds:
            rows = zip(class_ids, objects.class_names, objects.scores.round(4).tolist(), objects.boxes, strict=True)
            self._table.writerows(
                [_as_text(source.file_name), source.frame, class_id, _as_text(name), score, *box.round(2).tolist()]
                for class_id, name, score, box in rows
            )
        if "yolo" in self._kinds:
            corners = objects.boxes.reshape(-1, 2, 2) / objects.size
            rows = np.column_stack([class_ids, corners.mean(1), corners[:, 1] - corners[:, 0], objects.scores])
            with self._open(f"{KINDS['yolo']}/{source.name}.txt") as file:
                np.savetxt(file, rows, ["%d", *["%.6f"] * 5])
        if "drawn" in self._kinds:
            picture = draw(image, objects, self._polygons)
            self._film(picture) if self._film else picture.save(self._path(f"drawn/{source.name}.jpg"), quality=92)

    @contextmanager
    def video(self, source: Input, size: tuple[int, int], rate: float) -> Iterator[None]:
        """The frames that are added meanwhile are drawn into one video."""
        with ExitStack() as files:
            if "drawn" in self._kinds:
                self._film = files.enter_context(filming(self._path(f"drawn/{source.name}.mp4"), size, rate))
                files.callback(setattr, self, "_film", None)
            yield

    def _for_scoring(self, found: Found) -> Prediction:
        """What `damm eval --model` would score."""
        card = self._detector.card
        pairs = found.best_pairs(card.classes, card.detection_cap)
        return pairs[best_class_only(pairs.boxes)] if ignores_class(card.dataset_format) else pairs

    def _add_coco(self, source: Input, prediction: Prediction) -> None:
        image = {"image_id": source.image_id} | ({} if source.has_own_id else {"file_name": source.file_name})
        entries = coco_entries(image, prediction.detections, self._detector.category_ids)
        for entry, rings in zip(entries, prediction.polygons, strict=True):
            if self._polygons and rings:
                entry["segmentation"] = [ring.astype(float).round(2).flatten().tolist() for ring in rings]
            self._coco.write(self._separator + json.dumps(entry))
            self._separator = ",\n"

    def _path(self, name: str) -> Path:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self._folder / name

    def _open(self, name: str) -> IO[str]:
        return self._path(name).open("w", encoding="utf-8", errors="replace", newline="")


@contextmanager
def writing(out: Path, kinds: Sequence[str], detector: Detector, polygons: bool) -> Iterator[Outputs]:
    """The files reach `out` only when they are complete, so that a part is never scored as the whole."""
    for kind in kinds:
        if kind not in KINDS:
            raise SettingsError(f"--save cannot be {kind!r}. {suggest(kind, KINDS)}")
    if holds_results(out):
        raise DammError(f"{out} already has one of {', '.join(KINDS.values())}. Give another --out.")
    draft = out / f".unfinished-{uuid4().hex[:8]}"
    draft.mkdir(parents=True)
    outputs = None
    try:
        with ExitStack() as files:
            yield (outputs := Outputs(draft, kinds, detector, polygons, files))
    except BaseException:
        if outputs and outputs.images:
            log.info("The results so far are in %s", draft)
        else:
            shutil.rmtree(draft)
        raise
    if holds_results(out):
        raise DammError(f"Another run has written to {out} meanwhile, so these results stay in {draft}.")
    for path in list(draft.iterdir()):
        path.rename(out / path.name)
    draft.rmdir()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
