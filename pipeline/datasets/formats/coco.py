"""COCO JSON, with the variations of Roboflow, CVAT and LVIS."""

import math
import re
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import msgspec

from ....configs.errors import DatasetError
from ..drafts import NO_IMAGE, Draft, DraftImage, declared_size, xyxy_of
from ..files import FileError, peek, read_json
from ..folders import fold
from ..limits import MAX_CLASSES, MAX_NAME_LENGTH
from ..locating import ImageFinder
from ..reading import Format, Reading, Source
from ..records import Kind
from ..rows import RowError
from ..segmentations import segmentation_reader

Id = int | float | str

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_unlabeled")
_MOST_FILES_IN_A_FOLDER = 64  # more JSON files than this are one for each image, as in Cityscapes
_PROMPTS = {"tv": "television", "mouse": "computer mouse", "remote": "remote control", "tie": "necktie"}


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: str | int | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Annotation] | None = None


def _label_files(source: Source) -> list[Path]:
    if source.file:
        return source.files(".json")
    listed = (folder.files(".json") for folder in source.folders())
    paths = [path for paths in listed if len(paths) <= _MOST_FILES_IN_A_FOLDER for path in paths]
    return [path for path in paths if not fold(path.name).startswith(_OTHER_TASKS) and _looks_like_coco(path)]


def _looks_like_coco(path: Path) -> bool:
    return bool(re.search(rb'"(images|categories|annotations)"\s*:\s*\[\s*[{\]]', peek(path)))


def _read(source: Source) -> Reading:
    files = {split: (path, read_json(path, _File)) for split, path in _file_of_each_split(source).items()}
    names = _class_names(list(files.values()))
    class_of = {category_id: index for index, category_id in enumerate(names)}
    finder = ImageFinder(source.root)
    drafts = {split: _draft(source, path, file, split, class_of, finder) for split, (path, file) in files.items()}
    return Reading(list(names.values()), list(names), drafts, prompts=_PROMPTS if len(names) == 80 else {})


def _file_of_each_split(source: Source) -> dict[str, Path]:
    named: dict[str | None, list[Path]] = defaultdict(list)
    for path in _label_files(source):
        named[source.split_of(path)].append(path)
    if None in named and "train" not in named and len(named) == 1:
        named["train"] = named[None]
    else:
        for path in named[None]:
            source.note(path, "is not read, as its name has no train, val or test in it")
    del named[None]
    if development := [path for path in named.get("test", []) if "test-dev" in fold(path.name)]:
        named["test"] = development  # COCO's download lists both, and the server scores this one
    for split, paths in named.items():
        if len(paths) > 1:
            raise DatasetError(
                f"both {paths[0]} and {paths[1]} could be the {split} split; give one file's path instead of the "
                "folder, or leave one file each with train, val or test in its name"
            )
    return {split: paths[0] for split, paths in named.items() if split}


def _class_names(files: list[tuple[Path, _File]]) -> dict[int, str]:
    """Category id -> name, in the order of the ids."""
    names: dict[int, str] = {}
    for path, file in files:
        for category in file.categories:
            name = str(category.name).strip()
            if not 0 < len(name) <= MAX_NAME_LENGTH or abs(category.id) >= 2**63:
                raise FileError(path, f"category {category.id} needs a 64-bit id and a name of sensible length")
            if names.setdefault(category.id, name) != name:
                cause = f"category {category.id} is both {names[category.id]!r} and {name!r}"
                raise FileError(path, f"{cause}; give each class one id, the same in every split")
    # Roboflow adds the project's name as category 0, the parent of the real classes.
    parents = {category.supercategory for _, file in files for category in file.categories if category.id != 0}
    if names.get(0) in parents - {None} and not any(
        _key(annotation.category_id) == 0 for _, file in files for annotation in file.annotations or ()
    ):
        del names[0]
    if not 0 < len(names) <= MAX_CLASSES:
        raise FileError(files[0][0], f"lists {len(names):,} `categories`, but needs 1 to {MAX_CLASSES:,}")
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} {key}" for key, name in sorted(names.items())}


def _draft(source: Source, path: Path, file: _File, split: str, class_of: dict[int, int], finder: ImageFinder) -> Draft:
    if not file.images:
        source.note(path, f"lists no images, so it gives no {split} split")
    draft = Draft()
    draft.read_masks = segmentation_reader()
    draft.labelled = file.annotations is not None and (bool(file.annotations) or split != "test")
    names = [image.file_name or "/".join((image.coco_url or "").split("/")[-2:]) for image in file.images]
    index_of: dict[Id | None, int] = {}
    for image, found in zip(file.images, finder.find(names, path, split), strict=True):
        key = _key(image.id)
        if key in index_of:
            raise FileError(path, f"two images have the id {image.id!r}; give each its own")
        if isinstance(key, float) or len(str(key)) > (MAX_NAME_LENGTH if isinstance(key, str) else 18):
            raise FileError(path, f"the image id {str(key)[:40]} is not a whole number of up to 18 digits, or a name")
        size = declared_size(image.width, image.height)
        index_of[key] = draft.add_image(DraftImage(found, image.id if isinstance(image.id, str) else key, size))

    draft.start_file(path, "annotations")
    class_of_id = cache(lambda value: class_of.get(_key(value)))  # pyright: ignore[reportArgumentType]
    crowd, single = Kind.CROWD, Kind.OBJECT  # looking up an enum's member is slow, and there may be a million rows
    for place, annotation in enumerate(file.annotations or ()):
        if (image := index_of.get(annotation.image_id)) is None:
            image = index_of.get(_key(annotation.image_id), NO_IMAGE)
        class_id = class_of_id(annotation.category_id)
        try:
            if image == NO_IMAGE:
                raise RowError(f"its image_id {annotation.image_id!r} is not among the `images`")
            if class_id is None:
                raise RowError(f"its category_id {annotation.category_id!r} is not among the `categories`")
            if not annotation.bbox or None in annotation.bbox:
                raise RowError("it has no `bbox` of four numbers")
            kind = crowd if annotation.iscrowd or annotation.ignore else single
            # Box tools write an area of 0, which would make every object a small one.
            area = annotation.area if annotation.area and 0 < annotation.area < math.inf else math.nan
            box = xyxy_of(annotation.bbox)  # pyright: ignore[reportArgumentType]
            draft.add_box(image, place, box, class_id, kind, area=area)
        except RowError as error:
            draft.drop(image, place, error)
    return draft


def _key(value: Id | None) -> Id | None:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 19 and str(int(value)) == value else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


FORMATS = (Format("coco", "a JSON file with `images`, `annotations` and `categories`", _label_files, _read),)
