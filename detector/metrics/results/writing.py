"""Writes COCO results and each benchmark's submission files."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ....cache.files import published
from ....configs.errors import ResultsError
from ....pipeline.datasets.records import ANY_CLASS, Dataset, Split
from ..detections import NOT_SCORED, Detections
from ..pooled import check_detections
from .text_files import image_stems, video_frames

_DECIMALS = 4
_DETECTOR = "damm"

Files = Iterator[tuple[Path, Iterable[str]]]  # each file's relative path and its text, in pieces


def _write_atomically(path: Path, pieces: Iterable[str]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with published(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(pieces)
    except OSError as error:
        raise ResultsError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error


def _file_name(name: str) -> str:
    """Percent-encodes whatever would not stay plain text in a file name; the readers decode it."""
    safe = "".join(letter if letter.isalnum() else quote(letter, safe=" ,+()") for letter in name)
    return f"%2E{safe[1:]}" if safe.startswith(".") else safe


def _rows(detections: Detections) -> Iterator[tuple[list[float], float, int]]:
    """The xywh box, score and class of each detection, best first."""
    detections = detections[detections.class_ids != NOT_SCORED]
    detections = detections[np.argsort(-detections.scores, kind="stable")]
    xywh = detections.boxes.astype(np.float64)
    xywh[:, 2:] = np.maximum(xywh[:, 2:] - xywh[:, :2], 0)
    return zip(xywh.round(_DECIMALS).tolist(), detections.scores.tolist(), detections.class_ids.tolist(), strict=True)


def _line(*fields: object, separator: str = ",") -> str:
    return separator.join(map(str, fields)) + "\n"


def coco_entries(image: Mapping[str, Any], found: Detections, category_ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Best first. `image` holds the keys that name the image."""
    ids = [*map(int, category_ids), ANY_CLASS]  # so that ANY_CLASS indexes itself
    return ({**image, "category_id": ids[index], "bbox": box, "score": score} for box, score, index in _rows(found))


def _coco_text(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Iterator[str]:
    yield "["
    separator = "\n"
    for image_id, found in zip(split.image_ids.tolist(), detections, strict=True):
        for entry in coco_entries({"image_id": image_id}, found, dataset.category_ids):
            yield separator + json.dumps(entry)
            separator = ",\n"
    yield "\n]\n"


def write_results(path: Path | str, dataset: Dataset, split: Split, detections: Sequence[Detections]) -> None:
    """Write COCO results with the dataset's own image and category ids. The file appears whole or not at all."""
    check_detections(dataset, split, detections)
    _write_atomically(Path(path), _coco_text(dataset, split, detections))


def _visdrone_files(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Files:
    for stem, found in zip(image_stems(split), detections, strict=True):
        lines = [_line(*box, score, dataset.category_ids[class_id], -1, -1) for box, score, class_id in _rows(found)]
        yield Path(f"visdrone-{split.name}", f"{_file_name(stem)}.txt"), lines


def _sequences(split: Split, detections: Sequence[Detections]) -> Iterable[tuple[str, list[tuple[int, Detections]]]]:
    frames_of = defaultdict(list)
    for sequence, frame, found in zip(*video_frames(split), detections, strict=True):
        frames_of[_file_name(sequence)].append((frame, found))
    return frames_of.items()


def _uavdt_files(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Files:
    for sequence, frames in _sequences(split, detections):
        lines = (_line(frame, -1, *box, score, 1, -1) for frame, found in frames for box, score, _ in _rows(found))
        yield Path(f"uavdt-{split.name}", "RES_DET", _DETECTOR, f"{sequence}.txt"), lines


def _detrac_files(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Files:
    for sequence, frames in _sequences(split, detections):
        lines = (
            _line(frame, number, *box, score)
            for frame, found in frames
            for number, (box, score, _) in enumerate(_rows(found), 1)
        )
        yield Path(f"detrac-{split.name}", f"{sequence}_Det_{_DETECTOR}.txt"), lines


def _crowdhuman_files(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Files:
    def line(stem: str, size: list[int], found: Detections) -> str:
        boxes = [{"box": box, "score": score, "tag": 1} for box, score, _ in _rows(found)]
        return json.dumps({"ID": stem, "width": size[0], "height": size[1], "dtboxes": boxes}) + "\n"

    lines = map(line, image_stems(split), split.sizes.tolist(), detections, strict=True)
    yield Path(f"crowdhuman-{split.name}", "detections.odgt"), lines


def _voc_files(dataset: Dataset, split: Split, detections: Sequence[Detections]) -> Files:
    lines: list[list[str]] = [[] for _ in dataset.classes]
    for stem, found in zip(image_stems(split), detections, strict=True):
        for (x, y, width, height), score, class_id in _rows(found):
            corners = map(partial(round, ndigits=_DECIMALS), (x + 1, y + 1, x + width, y + height))
            lines[class_id].append(_line(stem, score, *corners, separator=" "))
    for name, class_lines in zip(dataset.classes, lines, strict=True):
        # Competition 4 is the one for detectors that have seen data from outside VOC, as pretrained ones have.
        yield Path(f"voc-{split.name}", f"comp4_det_{split.name}_{_file_name(name)}.txt"), class_lines


_SUBMISSIONS: dict[str, Callable[[Dataset, Split, Sequence[Detections]], Files]] = {
    "visdrone": _visdrone_files,
    "uavdt": _uavdt_files,
    "detrac": _detrac_files,
    "crowdhuman": _crowdhuman_files,
    "voc07": _voc_files,
    "voc": _voc_files,
}


def write_submission(
    folder: Path | str, dataset: Dataset, split: Split, detections: Sequence[Detections]
) -> list[Path]:
    """Write the files that the dataset's own toolkit reads, in a subfolder named after the benchmark and the split.

    A dataset scored by COCO's protocol has none beyond what `write_results` writes.
    """
    found = check_detections(dataset, split, detections)
    files = _SUBMISSIONS.get(dataset.protocol)
    if files in (_visdrone_files, _voc_files) and (found.class_ids == ANY_CLASS).any():
        raise ResultsError("These detections carry no class, which the benchmark's files need. Leave out --out.")
    written = []
    for relative_path, pieces in files(dataset, split, detections) if files else ():
        written.append(Path(folder) / relative_path)
        _write_atomically(written[-1], pieces)
    return written
