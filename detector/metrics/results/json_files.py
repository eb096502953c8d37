"""Reads COCO results, and CrowdHuman's lines of JSON."""

import json
import re
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ....configs.json_depth import check_json_depth
from ....pipeline.datasets.records import ANY_CLASS, Dataset, Split
from .lookup import ImageFinder, find_classes
from .rows import Rows, refuse, shown
from .sources import Source

_EXPECTED = 'COCO results are a list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}.'
_TAKEN = object()
_VISIBLE = re.compile(r"\S")


class _Collector:
    """Moves each detection into flat arrays while the file is parsed; dicts would take ten times the file's size."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._images_listed: set[str] = set()
        self.numbers = array("d")  # x, y, width, height and score of each detection
        self.image_codes, self.category_codes = array("q"), array("q")
        self.images: dict[tuple[Any, str | None], int] = {}  # (id, file name) -> code
        self.categories: dict[Any, int] = {}

    def place(self, row: int) -> str:
        return f"{self._source.path}, detection {row + 1}"

    def take(self, entry: dict[str, Any]) -> Any:
        if "bbox" in entry:
            self._add(entry, "bbox", (entry.get("image_id"), entry.get("file_name")), entry.get("category_id"))
        elif "dtboxes" in entry:
            if not isinstance(entry["dtboxes"], list) or not all(isinstance(row, dict) for row in entry["dtboxes"]):
                self._refuse('"dtboxes" must be a list of {"box", "score"}.')
            if (name := str(entry.get("ID"))) in self._images_listed:
                self._refuse(f"the image {shown(name)} has a second line. Keep one line for each image.")
            self._images_listed.add(name)
            for row in entry["dtboxes"]:
                self._add(row, "box", (None, entry.get("ID")), ANY_CLASS)
        else:
            return entry
        return _TAKEN

    def _refuse(self, fault: str) -> NoReturn:
        refuse(self.place(len(self.image_codes)), fault)

    def _add(self, entry: dict[str, Any], box_key: str, image: tuple[Any, Any], category: Any) -> None:
        box, score = entry.get(box_key), entry.get("score")
        if image == (None, None) or not all(part is None or type(part) in (int, float, str) for part in image):
            self._refuse(f"it does not say which image it is in. {_EXPECTED}")
        if type(category) not in (int, float, str):
            self._refuse(f'"category_id" is {shown(category)}. {_EXPECTED}')
        if score is None:
            self._refuse('it has no "score". Give a detector\'s results rather than labels.')
        if not isinstance(box, list) or len(box) != 4:
            self._refuse(f'"{box_key}" is {shown(box)}, not [x, y, width, height].')
        try:
            self.numbers.extend(map(float, [*box, score]))
        except TypeError, ValueError, OverflowError:
            self._refuse(f"the box {shown(box)} and the score {shown(score)} must be plain numbers.")
        self.image_codes.append(self.images.setdefault(image, len(self.images)))
        self.category_codes.append(self.categories.setdefault(category, len(self.categories)))


def _values(source: Source, object_hook: Callable[[dict[str, Any]], Any]) -> Iterator[Any]:
    """Each top-level value: one in a JSON file, one a line in JSON Lines."""
    text, decoder, position = source.text(), json.JSONDecoder(object_hook=object_hook), 0
    if not _VISIBLE.search(text):
        refuse(str(source.path), "the file is empty. Results without detections are written as [].")
    try:
        check_json_depth(text)
    except ValueError as error:
        refuse(str(source.path), f"it {error}. {_EXPECTED}")
    while start := _VISIBLE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            refuse(
                f"{source.path}, line {error.lineno}, column {error.colno}",
                f"not valid JSON ({error.msg}). Write the file again with a JSON library.",
            )
        except ValueError:
            refuse(str(source.path), f"it has a number beyond what JSON readers take. {_EXPECTED}")
        yield value


def _names_by_id(source: Source, document: dict[str, Any], section: str, key: str) -> dict[str, str]:
    """A whole COCO file numbers images and categories in its own way, so its names decide."""
    entries = document.get(section, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        refuse(str(source.path), f'"{section}" must be a list of {{"id", "{key}"}}.')
    return {str(entry.get("id")): str(entry[key]) for entry in entries if key in entry}


def read_json(source: Source, dataset: Dataset, split: Split) -> Rows:
    collector = _Collector(source)
    file_names: dict[str, str] = {}
    class_names: dict[str, str] = {}
    for value in _values(source, collector.take):
        if isinstance(value, dict) and "annotations" in value:
            file_names = _names_by_id(source, value, "images", "file_name")
            class_names = _names_by_id(source, value, "categories", "name")
            value = value["annotations"]
        for number, entry in enumerate(value if isinstance(value, list) else [value], 1):
            if entry is not _TAKEN:
                found = f"has the keys {shown(list(entry))}" if isinstance(entry, dict) else "is no detection"
                refuse(f"{source.path}, entry {number}", f"it {found}. {_EXPECTED}")

    image_codes, category_codes = np.array(collector.image_codes), np.array(collector.category_codes)

    def first_place(codes: np.ndarray) -> Callable[[int], str]:
        return lambda code: collector.place(int(np.argmax(codes == code)))

    finder = ImageFinder(split)
    keys = [image_id for image_id, _ in collector.images]
    names = [file_names.get(str(image_id)) if name is None else name for image_id, name in collector.images]
    if any(name is not None for name in names):
        keys = [key if name is None else name for key, name in zip(keys, names, strict=True)]
        images = [finder.by_name(key) for key in keys]
    else:
        images = finder.by_ids_or_names(keys)
    image_indices = finder.indices(keys, images, first_place(image_codes))

    categories = [class_names.get(str(category), category) for category in collector.categories]
    if categories == [ANY_CLASS] and ANY_CLASS not in dataset.category_ids:
        class_ids = np.array([ANY_CLASS])
    else:
        class_ids = find_classes(dataset, categories, first_place(category_codes), named=bool(class_names))
    numbers = np.array(collector.numbers).reshape(-1, 5)
    return Rows(image_indices[image_codes], numbers[:, :4], numbers[:, 4], class_ids[category_codes], collector.place)
