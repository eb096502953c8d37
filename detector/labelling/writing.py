"""A new dataset of the same images, labelled by their priors."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import shapely
import yaml
from numpy.typing import NDArray

from ...cache import PriorCache
from ...cache.priors import Ring
from ...configs.errors import CacheError, DammError, DatasetError, SettingsError
from ...configs.spelling import suggest
from ...pipeline.cached_split import CachedSplit
from ...pipeline.datasets import Dataset, Sample
from ...pipeline.datasets.opening import MODEL_LABELLED
from ...pipeline.progress import track
from ..output_names import output_names
from .choosing import choose_threshold, sort_out

log = logging.getLogger(__name__)

LABEL_FORMATS = ("coco", "yolo", "yolo-polygons")


@dataclass(frozen=True)
class LabelSummary:
    out: Path
    threshold: float
    images: int
    objects: int
    failed: int


@dataclass(frozen=True)
class _Object:
    box: NDArray[np.float64]  # [4] xyxy
    class_id: int
    score: float
    rings: list[Ring]
    is_outlined: bool  # else its one ring is its box


_Image = tuple[Path, Sample, list[_Object]]  # the first is the copy's name


def write_labels(
    dataset: Dataset,
    cache: PriorCache,
    out: Path | str,
    *,
    to: str = "coco",
    split: str | None = None,
    threshold: float | None = None,
) -> LabelSummary:
    """Copies the images into the new folder `out`, with a label for each prior that reaches `threshold`."""
    out = Path(out)
    if to not in LABEL_FORMATS:
        raise SettingsError(f"There is no label format {to!r}. {suggest(to, LABEL_FORMATS)}")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise DammError(f"{out} is not empty, and may hold corrected labels. Give another --out.")
    dataset.require_outside(out)
    splits = {split: CachedSplit(dataset, split, cache)} if split else _cached_splits(dataset, cache)
    threshold = choose_threshold(list(splits.values())) if threshold is None else threshold
    origin = f"Model-labelled by damm: priors {cache.variant.id} that score {threshold:g} or more."

    draft, objects = out.resolve().with_name(f".{uuid4().hex}"), 0  # takes the name `out` once it is whole
    draft.mkdir(parents=True)
    try:
        for name, images in splits.items():
            if to == "coco":
                objects += _write_coco(draft, name, _copied(images, draft / name, threshold), dataset, origin)
            else:
                copies = _copied(images, draft / "images" / name, threshold)
                objects += _write_yolo(draft / "labels" / name, copies, to == "yolo-polygons")
        if not objects:
            raise DatasetError(
                f"No prior in {cache.folder} scores {threshold:g}, so every image would be labelled as empty. Look "
                "at them with `damm inspect`, then try a lower --threshold or another --prompt."
            )
        if to != "coco":
            description = {name: f"images/{name}" for name in splits} | {"names": dict(enumerate(dataset.classes))}
            (draft / "data.yaml").write_text(f"# {origin}\n{yaml.safe_dump(description, sort_keys=False)}")
        (draft / MODEL_LABELLED).write_text(
            f"{origin}\nA score against them is agreement, not accuracy. Delete this file once they are corrected.\n"
        )
        draft.replace(out.resolve())
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    readable = np.concatenate([images.readable for images in splits.values()])
    return LabelSummary(out, threshold, int(readable.sum()), objects, int((~readable).sum()))


def _cached_splits(dataset: Dataset, cache: PriorCache) -> dict[str, CachedSplit]:
    splits = {}
    for name in dataset.splits:
        try:
            splits[name] = CachedSplit(dataset, name, cache)
        except CacheError as error:
            if name != "test" or not splits:  # `damm run` makes no priors for the test split
                raise
            log.warning("The test split is left out: %s", error)
    return splits


def _copied(images: CachedSplit, folder: Path, threshold: float) -> Iterator[_Image]:
    readable = np.flatnonzero(images.readable).tolist()
    names = output_names([images.split[index].path for index in readable])
    for index, name in track(zip(readable, names, strict=True), f"Labelling {images.split.name}", len(readable)):
        sample, priors = images.split[index], images.priors(index)
        name = name.with_name(name.name + sample.path.suffix)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sample.path, folder / name)
        boxes, scores, rings = priors.proposals.boxes.astype(float), priors.proposals.scores, priors.polygons.rings()
        objects = [
            _Object(
                boxes[row],
                int(scores[row].argmax()),
                float(scores[row].max()),
                rings[row],
                not priors.polygons.fallbacks[row],
            )
            for row in sort_out(priors.proposals, threshold)[0]
        ]
        yield name, sample, objects


def _write_coco(root: Path, split: str, images: Iterator[_Image], dataset: Dataset, origin: str) -> int:
    entries, count = [], 0
    (root / "annotations").mkdir(exist_ok=True)
    with (root / "annotations" / f"instances_{split}.json").open("w") as file:
        file.write('{"annotations": [')  # one by one, as a large set's would not fit in memory
        for image_id, (name, sample, objects) in enumerate(images, 1):
            entries.append(
                {"id": image_id, "file_name": name.as_posix(), "width": sample.width, "height": sample.height}
            )
            for one in objects:
                count += 1
                ids = {"id": count, "image_id": image_id, "category_id": dataset.category_ids[one.class_id]}
                file.write(("\n" if count == 1 else ",\n") + json.dumps(ids | _coco_shape(one)))
        categories = [
            {"id": id_, "name": name} for id_, name in zip(dataset.category_ids, dataset.classes, strict=True)
        ]
        rest = {"images": entries, "categories": categories, "info": {"description": origin}, "licenses": []}
        file.write(f"\n], {json.dumps(rest)[1:]}\n")
    return count


def _coco_shape(one: _Object) -> dict[str, Any]:
    return {
        "bbox": np.concatenate([one.box[:2], one.box[2:] - one.box[:2]]).round(2).tolist(),
        "segmentation": [ring.astype(float).round(2).flatten().tolist() for ring in one.rings if one.is_outlined],
        "area": round(sum(shapely.Polygon(ring).area for ring in one.rings), 2),
        "iscrowd": 0,
        "score": round(one.score, 4),
    }


def _write_yolo(folder: Path, images: Iterator[_Image], as_polygons: bool) -> int:
    count = 0
    for name, sample, objects in images:
        lines = []
        for one in objects:
            corners = one.box.reshape(2, 2)
            points = _one_ring(one.rings) if as_polygons else np.array([corners.mean(0), corners[1] - corners[0]])
            fractions = (points / (sample.width, sample.height)).flatten()
            lines.append(f"{one.class_id} {' '.join(f'{value:.6f}' for value in fractions)}\n")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).with_suffix(".txt").write_text("".join(lines))
        count += len(lines)
    return count


def _one_ring(rings: Sequence[Ring]) -> Ring:
    """A YOLO row holds one ring, so parts are joined by bridges of no width between their nearest vertices."""
    joined = rings[0]
    for ring in rings[1:]:
        here, there = divmod(int(np.linalg.norm(joined[:, None] - ring, axis=2).argmin()), len(ring))
        joined = np.concatenate([joined[: here + 1], ring[there:], ring[: there + 1], joined[here:]])
    return joined
