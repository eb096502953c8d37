"""Finds the images and classes that a results file names."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....pipeline.datasets.folders import fold, parts_of, stem_of
from ....pipeline.datasets.records import Dataset, Split
from .rows import refuse, shown

_FOLDERS_COMPARED = 2


def _id_text(value: Any) -> str:
    """7, 7.0, "7" and "007" are one id."""
    text = str(value).strip().removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdecimal() else str(value).strip()


class NameIndex:
    """Finds a name as it is written or, failing that, loosely. A spelling that fits several entries finds none."""

    def __init__(self, entries: Iterable[tuple[str, int]]) -> None:
        self._exact: dict[str, int | None] = {}
        self._loose: dict[str, int | None] = {}
        for name, index in entries:
            for table, key in ((self._exact, name), (self._loose, fold(_id_text(name)))):
                table[key] = index if table.get(key, index) == index else None

    @classmethod
    def of(cls, names: Iterable[Any]) -> NameIndex:
        return cls((str(name), index) for index, name in enumerate(names))

    def find(self, name: Any) -> int | None:
        index = self._exact.get(str(name))
        return self._loose.get(fold(_id_text(name))) if index is None else index


def _tails(path: str) -> list[str]:
    """The file's name with ever fewer folders before it."""
    parts = parts_of(path)
    return ["/".join(parts[-length:]) for length in range(min(len(parts), _FOLDERS_COMPARED + 1), 0, -1)]


class ImageFinder:
    def __init__(self, split: Split) -> None:
        self.split = split

    @cached_property
    def _ids(self) -> NameIndex:
        return NameIndex.of(self.split.image_ids.tolist())

    @cached_property
    def _names(self) -> NameIndex:
        return NameIndex(
            (name, index)
            for index, path in enumerate(self.split.paths.tolist())
            for tail in _tails(path)
            for name in (tail, stem_of(tail))
        )

    def by_id(self, image_id: Any) -> int | None:
        return self._ids.find(image_id)

    def by_name(self, name: Any) -> int | None:
        """`name` is a path on any machine, a file name or a stem."""
        tails = _tails(str(name))
        if self.split.sequences is not None:
            tails = tails[:-1] or tails  # every sequence has an img00001.jpg
        return next((index for tail in tails if (index := self._names.find(tail)) is not None), None)

    def by_ids_or_names(self, keys: Sequence[Any]) -> list[int | None]:
        """One reading for a whole file, since a stem such as 000007 may be another image's id."""
        by_id = [self.by_id(key) for key in keys]
        if None not in by_id:
            return by_id
        by_name = [self.by_name(key) for key in keys]
        return by_name if by_name.count(None) < by_id.count(None) else by_id

    def indices(
        self, keys: Sequence[Any], images: Sequence[int | None], place: Callable[[int], str]
    ) -> NDArray[np.int64]:
        """The `images` found for the `keys`, once it is clear that none is missing."""
        if None in images:
            first = images.index(None)
            example = f", such as {shown(self.split.image_ids[:1].tolist()[0])}," if len(self.split) else ""
            refuse(
                place(first),
                f"{shown(keys[first])} is not one image of the {self.split.name} split "
                f"({images.count(None)} of the {len(keys)} named are not). Use the dataset's image ids{example} "
                "or its file names, or choose the --split that the results are for.",
            )
        return np.array(images, np.int64)


def find_classes(
    dataset: Dataset, categories: Sequence[Any], place: Callable[[int], str], *, named: bool = False
) -> NDArray[np.int64]:
    """The class of each of the distinct `categories`, which are the dataset's category ids or its class names."""
    ids, names = NameIndex.of(dataset.category_ids), NameIndex.of(dataset.classes)
    classes = [(names if named else ids).find(category) for category in categories]
    if None in classes and all(isinstance(category, str) for category in categories):
        by_name = [names.find(category) for category in categories]
        classes = by_name if by_name.count(None) < classes.count(None) else classes
    if None in classes:
        first = classes.index(None)
        known = ", ".join(
            f"{id_} {name}" for id_, name in zip(dataset.category_ids[:12], dataset.classes, strict=False)
        )
        refuse(
            place(first),
            f"the dataset has no category {shown(categories[first])}; it has {known}"
            f"{', ...' if len(dataset.classes) > 12 else ''}. {_renumbering_advice(dataset, categories)}",
        )
    return np.array(classes, np.int64)


def _renumbering_advice(dataset: Dataset, categories: Sequence[Any]) -> str:
    if all(isinstance(category, int | float) for category in categories):
        for shift, advice in ((1, "low: add 1 to each"), (-1, "high: subtract 1 from each")):
            if {category + shift for category in categories} <= set(dataset.category_ids):
                return f"The file's ids look one too {advice}."
    return "Write the dataset's own category ids, and leave out other categories."
