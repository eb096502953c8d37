"""YOLO: a text file of boxes or polygons for each image, with or without Ultralytics' YAML."""

import os
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ....configs.errors import DatasetError
from ..drafts import Draft, DraftImage, Dropped
from ..files import FileError, peek, read_lines, read_text, read_yaml
from ..folders import Folder, fold, parts_of, split_named, stem_of
from ..images import IMAGE_SUFFIXES
from ..limits import MAX_CLASSES, MAX_NAME_LENGTH
from ..locating import ImageFinder, image_paths
from ..problems import Problem, Trouble
from ..reading import Format, Reading, Source
from ..records import Rings
from ..rows import RowError, parse_row, read_rows, whole

_SPLIT_KEYS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_COLUMNS = ("category", "cx", "cy", "width", "height")
_NOTHING = ("", "~", "null", "None")
_SLACK = 0.01  # how far rounding may carry a fraction beyond 0 or 1


def _matches(source: Source) -> bool:
    return bool(_yaml_files(source)) or any(_has_labels(folder) for folder in source.folders())


def _yaml_files(source: Source) -> list[Path]:
    paths = source.files(".yaml", ".yml")
    keys = (rb"\b(names|nc)[\"']?\s*:", rb"\b(train|val|valid|validation|test)[\"']?\s*:")
    return [path for path in paths if source.file or all(re.search(key, peek(path), re.I) for key in keys)]


def _has_labels(folder: Folder) -> bool:
    names = folder.names(IMAGE_SUFFIXES)
    if not names or not (labels := _label_folder(folder)).names([".txt"]):
        return False
    return any(labels.file(f"{stem_of(name)}.txt") for name in names)


def _label_folder(images: Folder) -> Folder:
    """The folder with `labels` in place of the last `images`, or else the images' own."""
    parts = images.path.parts
    for at in reversed(range(1, len(parts))):
        if fold(parts[at]) == "images" and (labels := images.at(Path(*parts[:at])).child("labels")):
            return labels.descend(part for part in parts[at + 1 :] if fold(part) != "images") or images
    return images


def _read(source: Source) -> Reading:
    descriptions = _yaml_files(source)
    if len(descriptions) > 1:
        raise DatasetError(f"both {descriptions[0]} and {descriptions[1]} describe a dataset; give the path of one")
    if descriptions:
        path, settings = descriptions[0], read_yaml(descriptions[0])
        if not isinstance(settings, dict):
            raise FileError(path, "does not describe a dataset; it needs the keys `train`, `val` and `names`")
        settings = {fold(key): value for key, value in settings.items()}
        names, images = _yaml_names(path, settings), _yaml_images(source, path, settings)
    else:
        settings, names, images = {}, _listed_names(source), _images_by_folder_name(source)
    class_count, has_keypoints = len(names) if names else MAX_CLASSES, "kpt_shape" in settings
    drafts = {split: _draft(source, paths, class_count, has_keypoints) for split, paths in images.items()}
    _report_orphans(source, drafts)
    if not names:
        ids = np.concatenate([draft.column("class_id") for draft in drafts.values()])
        names = [f"class_{index}" for index in range(int(ids.max(initial=0)) + 1)]
        source.note(source.root.path, "has no data.yaml or classes.txt, so its classes are class_0, class_1, ...")
    return Reading(names, range(len(names)), drafts)


def _yaml_names(path: Path, settings: dict[str, Any]) -> list[str]:
    names, count = settings.get("names"), settings.get("nc")
    if count is not None:
        if not (isinstance(count, str) and re.fullmatch(r"\d{1,5}(\.0*)?", count)):
            raise FileError(path, f"`nc` must be the number of classes, at most {MAX_CLASSES:,}")
        count = int(float(count))
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise FileError(path, f"the keys of `names` must be the numbers 0 to {len(names) - 1}, each once")
        names = [names[str(index)] for index in range(len(names))]
    if names is None and count:
        names = [f"class_{index}" for index in range(count)]
    if not isinstance(names, list):
        raise FileError(path, "needs `names`: a list of class names, or a mapping from 0, 1, ... to them")
    if count not in (None, len(names)):
        raise FileError(path, f"`nc` is {count}, but `names` has {len(names)} entries; correct one of them")
    return _checked_names(path, names)


def _listed_names(source: Source) -> list[str]:
    paths = [path for folder in source.folders() for name in _NAME_FILES if (path := folder.file(name))]
    lists = [_checked_names(path, read_text(path).strip().splitlines()) for path in paths]
    for path, names in zip(paths, lists, strict=True):
        if names != lists[0]:
            raise FileError(path, f"lists other classes than {paths[0]}; make them the same")
    return lists[0] if lists else []


def _checked_names(path: Path, names: list[Any]) -> list[str]:
    if not 0 < len(names) <= MAX_CLASSES:
        raise FileError(path, f"names {len(names):,} classes, but must name 1 to {MAX_CLASSES:,}")
    for index, name in enumerate(names):
        if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH or not name.strip():
            raise FileError(path, f"class {index} is blank or not a name; name it, as later classes count from it")
    names = [name.strip() for name in names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FileError(path, f"two classes are named {repeated[0]!r}; rename one")
    return names


def _yaml_images(source: Source, path: Path, settings: dict[str, Any]) -> dict[str, list[str]]:
    home, root = source.root.at(path.parent), settings.get("path", "")
    if not _is_path(root):
        raise FileError(path, "`path` must be one folder")
    bases = [found for found in (_locate(root, [home, home.parent]), home) if isinstance(found, Folder)]
    images: dict[str, list[str]] = {}
    for split, keys in _SPLIT_KEYS.items():
        value = next((settings[key] for key in keys if key in settings), [])
        entries = value if isinstance(value, list) else [value]
        if not all(map(_is_path, entries)):
            raise FileError(path, f"`{split}` must be a folder, a text file that lists images, or a list of those")
        paths: list[str] = []
        for entry in dict.fromkeys(entry for entry in entries if entry not in _NOTHING):
            found = _locate(entry, bases)
            if isinstance(found, Folder):
                paths += image_paths(*found.everything())
            elif found:
                finder = ImageFinder(bases[0])
                paths += finder.find([line for _, line in read_lines(found)], found, split)
            elif len(entries) > 1:
                raise FileError(path, f"`{split}` names {entry}, which does not exist; correct or remove it")
            if found and re.match(r"[/\\]|[A-Za-z]:", entry) and not Path(entry).exists():
                source.note(path, f"{entry} does not exist, so {getattr(found, 'path', found)} is read instead")
        if paths:
            images[split] = list(dict.fromkeys(paths))
        elif any(entry not in _NOTHING for entry in entries):
            source.note(path, f"there is no {split} split, as {entries[0]} is absent or has no images")
    if not images:
        raise FileError(path, "none of `train`, `val` and `test` leads to images; give paths from this file's folder")
    return images


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= MAX_NAME_LENGTH and value.isprintable()


def _locate(entry: str, bases: list[Folder]) -> Folder | Path | None:
    """The folder or file that a YAML path means: as written, or else its longest tail that lies under a base."""
    parts = parts_of(entry)
    if not parts:
        return bases[0]
    if Path(entry).is_absolute() and Path(entry).exists():
        return bases[0].at(Path(entry)) if Path(entry).is_dir() else Path(entry)
    # Without its split's name, `test/images` would be any folder of images.
    shortest = 2 if len(parts) > 1 and split_named(parts[-2]) and not split_named(parts[-1]) else 1
    starts = list(range(len(parts) - shortest + 1))
    if parts[0] == "..":  # Roboflow writes ../train/images for the YAML's own train/images
        starts[:2] = starts[1::-1]
    for start in starts:
        for base in bases:
            folder = base.descend(parts[start:-1])
            if folder and (found := folder.descend(parts[-1:]) or folder.file(parts[-1])):
                return found
    return None


def _images_by_folder_name(source: Source) -> dict[str, list[str]]:
    images: dict[str, list[str]] = defaultdict(list)
    for folder in source.root.everything():
        if not folder.names(IMAGE_SUFFIXES):
            continue
        split = source.split_of(folder.path)
        if _has_labels(folder) or split == "test" or _label_folder(folder) is not folder:
            images[split or "train"] += image_paths(folder)
        else:
            source.note(folder.path, "has no label files, so its images are left out")
    return images


def _draft(source: Source, paths: list[str], class_count: int, has_keypoints: bool) -> Draft:
    draft = Draft(fractional=True)
    draft.read_masks = None if has_keypoints else _polygons
    label_folders: dict[str, Folder] = {}
    for path in paths:
        image = draft.add_image(DraftImage(path))
        folder, _, name = path.rpartition(os.sep)
        if folder not in label_folders:
            label_folders[folder] = _label_folder(source.root.at(Path(folder)))
        labels = label_folders[folder].file(f"{stem_of(name)}.txt")
        if labels and fold(labels.name) not in _NAME_FILES:
            with draft.labels_of(image, labels):
                _add_rows(draft, image, labels, class_count, has_keypoints)
    draft.labelled = bool(draft.sources)
    if not draft.labelled:
        source.note(Path(paths[0]).parent, "has no label files, so this split is unlabelled")
    return draft


def _add_rows(draft: Draft, image: int, path: Path, class_count: int, has_keypoints: bool) -> None:
    first_line_of: dict[tuple[float, ...], int] = {}
    for line, row in read_rows(path, _COLUMNS):
        try:
            numbers = parse_row(row)[: 5 if has_keypoints else None]
            box = _box(numbers[1:])
            class_id = whole(numbers[0], "the class", 0, class_count - 1)
        except RowError as error:
            draft.drop(image, line, error)
            continue
        if (first := first_line_of.setdefault(tuple(numbers), line)) == line:
            draft.add_box(image, line, box, class_id)
        else:
            draft.drop(image, line, f"the row repeats line {first}", Trouble.DROPPED_BOX, class_id)


def _box(values: list[float]) -> tuple[float, float, float, float]:
    """A centre and size, or a polygon's vertices -> xyxy, all as fractions of the image."""
    if len(values) < 4 or len(values) % 2:
        raise RowError(f"the row has {len(values) + 1} fields; write `class cx cy w h` or `class x1 y1 ... xn yn`")
    if min(values) < -_SLACK or max(values) > 1 + _SLACK:
        worst = max(values, key=lambda value: abs(value - 0.5))
        raise RowError(f"{worst:g} is not a fraction from 0 to 1; divide pixels by the image's width and height")
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _polygons(path: Path, lines: list[int], size: tuple[int, int]) -> list[Rings]:
    rows, polygons = dict(read_rows(path, _COLUMNS)), []
    for line in lines:
        try:
            values = parse_row(rows[line])[1:]
            polygons.append([np.reshape(values, (-1, 2)) * size] if len(values) > 4 else [])
        except KeyError, ValueError:
            raise FileError(path, "has changed since the dataset was opened; run the command again", line) from None
    return polygons


def _report_orphans(source: Source, drafts: dict[str, Draft]) -> None:
    """Label files in a `labels` folder whose image is gone. Those that an image list merely omits are fine."""
    seen = {path for draft in drafts.values() for path, _ in draft.sources}
    for draft in drafts.values():
        for parent in dict.fromkeys(image.path.rpartition(os.sep)[0] for image in draft.images):
            images = source.root.at(Path(parent))
            if (labels := _label_folder(images)) is images:
                continue
            stems = {fold(stem_of(name)) for name in images.names(IMAGE_SUFFIXES)}
            for name in labels.names([".txt"]):
                if fold(stem_of(name)) in stems or fold(name) in _NAME_FILES or (path := labels.path / name) in seen:
                    continue
                seen.add(path)
                message = f"has no image in {images.path}; restore the image, or remove this file"
                try:
                    rows = len(read_rows(path, _COLUMNS))
                except FileError:
                    rows = 0
                draft.dropped.append(Dropped(Problem(Trouble.MISSING_IMAGE, path, message), rows=rows))


FORMATS = (Format("yolo", "a data.yaml, or images with a text file each, beside them or in `labels`", _matches, _read),)
