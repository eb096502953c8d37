"""Cityscapes' gtFine, with the boxes of mmdetection's converter: tight around each instance's visible pixels."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ....configs.errors import ImageError
from ....configs.spelling import suggest
from ..drafts import Draft, DraftImage
from ..files import FileError, read_json
from ..folders import Folder, fold
from ..images import open_image
from ..limits import MAX_BOXES_PER_IMAGE, MAX_COORDINATE, MAX_PIXELS
from ..locating import image_paths
from ..reading import Format, Reading, Source
from ..records import Kind, Rings
from ..segmentations import rectangles
from ..threads import map_in_threads

_LABEL_IDS = {
    "person": 24,
    "rider": 25,
    "car": 26,
    "truck": 27,
    "bus": 28,
    "train": 31,
    "motorcycle": 32,
    "bicycle": 33,
}
_CLASS_OF_LABEL = {label: index for index, label in enumerate(_LABEL_IDS.values())}
_PROMPTS = {"rider": "cyclist", "train": "tram"}
_OTHER_LABELS = frozenset(
    (
        *("unlabeled", "ego vehicle", "rectification border", "out of roi", "static", "dynamic", "ground", "road"),
        *("sidewalk", "parking", "rail track", "building", "wall", "fence", "guard rail", "bridge", "tunnel", "pole"),
        *("traffic light", "traffic sign", "vegetation", "terrain", "sky", "caravan", "trailer"),
    )
)
_UNPAINTED = "license plate"  # its label id is negative
_INSTANCES, _POLYGONS = "_gtfine_instanceids.png", "_gtfine_polygons.json"


class _Object(msgspec.Struct):
    label: str
    polygon: list[tuple[float, float]]
    deleted: bool | float = 0


class _Polygons(msgspec.Struct, rename="camel"):
    img_width: int
    img_height: int
    objects: list[_Object]


class _Instances(NamedTuple):
    size: tuple[int, int]
    label_ids: list[int]  # [N]
    is_group: list[bool]  # [N]
    boxes: list[list[int]]  # [N, 4] xyxy
    areas: list[float]  # [N] pixels


class _Runs(NamedTuple):
    """The instances' runs of equal pixels along each row, of which there are a hundred times fewer than pixels."""

    instances: NDArray[Any]  # [N] their ids, sorted
    owners: NDArray[np.int64]  # [R] index into `instances`
    x: NDArray[np.int64]  # [R]
    y: NDArray[np.int64]  # [R]
    lengths: NDArray[np.int64]  # [R]


def _trees(source: Source, name: str) -> list[Folder]:
    """The folders of that name, and all below them."""
    tops = [folder for folder in source.folders() if folder.name == name]
    return list(dict.fromkeys(folder for top in tops for folder in top.everything()))


def _label_files(source: Source) -> dict[str, Path]:
    """Each frame's name -> its instanceIds, or else its polygons."""
    folders = _trees(source, "gtfine") + source.folders()
    return {
        name[: -len(ending)]: folder.path / name
        for ending in (_POLYGONS, _INSTANCES)
        for folder in folders
        for name in folder.names([ending])
    }


def _read(source: Source) -> Reading:
    label_files = _label_files(source)
    paths = image_paths(*(_trees(source, "leftimg8bit") or source.folders()))
    image_of = {
        fold(found[1]): path for path in paths if (found := re.search(r"([^/\\]+)_leftimg8bit\.\w+$", path, re.I))
    }
    drafts: dict[str, Draft] = defaultdict(Draft)
    files: dict[str, list[Path]] = defaultdict(list)
    for name, path in sorted(label_files.items()):
        expected = path.parent.relative_to(source.root.path) / f"{name}_leftImg8bit.png"
        found = image_of.pop(fold(name), None) or source.root.path / str(expected).replace("gtFine", "leftImg8bit")
        split = source.split_of(path.parent) or "train"
        drafts[split].add_image(DraftImage(str(found), name, group=name.partition("_")[0]))
        files[split].append(path)
    for path in map(Path, image_of.values()):
        split = source.split_of(path.parent) or "train"
        if "train_extra" not in path.parts:  # these have coarse labels only
            image = drafts[split].add_image(DraftImage(str(path), path.stem[: -len("_leftImg8bit")]))
            if split != "test":
                drafts[split].leave_out(image, FileError(path, "has no instanceIds or polygons file in gtFine"))
    for split, draft in drafts.items():
        if split == "test":  # its label files exist, but hold no objects
            draft.labelled = False
        else:
            draft.read_late, draft.read_masks = partial(_add_labels, draft, files[split]), _masks
    return Reading(list(_LABEL_IDS), list(_LABEL_IDS.values()), drafts, prompts=_PROMPTS)


def _add_labels(draft: Draft, files: list[Path], images: list[int]) -> None:
    paths = [files[image] for image in images]
    for image, path, found in zip(images, paths, map_in_threads(_instances, paths, "Reading labels"), strict=True):
        if isinstance(found, FileError):
            draft.leave_out(image, found)
            continue
        draft.start_file(path, "instances")
        draft.images[image].size = found.size
        for place, (label_id, is_group, box, area) in enumerate(zip(*found[1:], strict=True)):
            kind = Kind.CROWD if is_group else Kind.OBJECT
            draft.add_box(image, place, box, _CLASS_OF_LABEL[label_id], kind, area=area)


def _instances(path: Path) -> _Instances | FileError:
    try:
        return _measure(*_instance_ids(path))
    except FileError as error:
        return error


def _masks(path: Path, places: list[int], _: tuple[int, int]) -> list[Rings]:
    runs = _runs(*_instance_ids(path))
    pieces = rectangles(runs.x, runs.y, runs.x + runs.lengths, runs.y + 1)
    return [pieces[runs.owners == place] for place in places]


def _instance_ids(path: Path) -> tuple[NDArray[Any], int]:
    """[H, W] ids and their base: an instance is label id * base + its index, and a group is the bare label id."""
    if fold(path.name).endswith(_POLYGONS):
        return _paint(path), MAX_BOXES_PER_IMAGE
    try:
        with open_image(path) as image:
            if image.mode.startswith("I"):
                return np.asarray(image), 1000
    except ImageError as error:
        raise FileError(path, str(error).removeprefix(f"{path}: ")) from error
    raise FileError(path, "is not a 16-bit image, so its instance ids are lost; unpack the original again")


def _paint(path: Path) -> NDArray[Any]:
    """[H, W] instance ids. Later polygons of any class cover earlier ones, as in the official conversion."""
    file = read_json(path, _Polygons)
    if min(file.img_width, file.img_height) < 1 or file.img_width * file.img_height > MAX_PIXELS:
        raise FileError(path, f"imgWidth and imgHeight must be positive and give at most {MAX_PIXELS:,} pixels")
    if len(file.objects) > MAX_BOXES_PER_IMAGE:
        raise FileError(path, f"has more than the limit of {MAX_BOXES_PER_IMAGE:,} objects")
    canvas = Image.new("I", (file.img_width, file.img_height))
    draw = ImageDraw.Draw(canvas)
    for index, thing in enumerate(file.objects):
        label = thing.label.strip().lower()
        if thing.deleted or label == _UNPAINTED:
            continue
        if len(thing.polygon) < 2 or not (np.abs(thing.polygon) <= MAX_COORDINATE).all():
            raise FileError(path, f"objects[{index}] needs a polygon of at least two points near the image")
        name = label.removesuffix("group")
        if name not in _LABEL_IDS and name not in _OTHER_LABELS:
            advice = suggest(label[:40], [*_LABEL_IDS, *sorted(_OTHER_LABELS)])
            raise FileError(path, f"objects[{index}] has the label {label[:40]!r}, which Cityscapes lacks. {advice}")
        label_id, is_instance = _LABEL_IDS.get(name, 0), label in _LABEL_IDS
        draw.polygon(thing.polygon, fill=label_id * MAX_BOXES_PER_IMAGE + index if is_instance else label_id)
    return np.asarray(canvas)


def _runs(ids: NDArray[Any], base: int) -> _Runs:
    is_start = np.ones(ids.shape, bool)
    is_start[:, 1:] = ids[:, 1:] != ids[:, :-1]
    starts = np.flatnonzero(is_start)
    lengths, values = np.diff(starts, append=ids.size), ids.ravel()[starts]
    wanted = np.isin(np.where(values < base, values, values // base), list(_CLASS_OF_LABEL))
    y, x = np.divmod(starts[wanted], ids.shape[1])
    instances, owners = np.unique(values[wanted], return_inverse=True)
    return _Runs(instances, owners, x, y, lengths[wanted])


def _measure(ids: NDArray[Any], base: int) -> _Instances:
    (height, width), (instances, owners, x, y, lengths) = ids.shape, _runs(ids, base)
    boxes = np.tile([width, height, 0, 0], (len(instances), 1))
    np.minimum.at(boxes[:, :2], owners, np.stack([x, y], axis=1))
    np.maximum.at(boxes[:, 2:], owners, np.stack([x + lengths, y + 1], axis=1))
    is_group = instances < base
    label_ids = np.where(is_group, instances, instances // base)
    areas = np.bincount(owners, lengths, len(instances))
    return _Instances((width, height), label_ids.tolist(), is_group.tolist(), boxes.tolist(), areas.tolist())


FORMATS = (Format("cityscapes", "gtFine with instanceIds or polygons files, and leftImg8bit", _label_files, _read),)
