"""Reads the text submission files of VisDrone, UAVDT, UA-DETRAC and Pascal VOC."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from ....configs.errors import ResultsError
from ....pipeline.datasets.folders import parts_of, stem_of
from ....pipeline.datasets.records import ANY_CLASS, Dataset, Split
from ..detections import NOT_SCORED
from .lookup import ImageFinder, NameIndex, find_classes
from .rows import Rows, refuse, shown
from .sources import Source
from .text_tables import Layout, read_table

_VISDRONE = Layout(("left", "top", "width", "height", "score", "category"), widths=(8, 6))
_VIDEO = Layout(("frame", "index", "left", "top", "width", "height", "score"), widths=(7, 8, 9, 10))
_VOC = Layout(("image", "score", "left", "top", "right", "bottom"), widths=(6,), named=True)
_VISDRONE_REGION, _VISDRONE_LAST_CLASS, _VISDRONE_OTHERS = 0, 10, 11


def _subjects(
    sources: Sequence[Source], names: Sequence[str], noun: str, spellings: Callable[[str], list[str]]
) -> NDArray[np.int64]:
    """[F] which of the `names` each file is for. `spellings` gives what a file's stem may stand for."""
    index = NameIndex.of(names)
    owners: dict[int, Source] = {}
    for source in sources:
        candidates = [form for spelling in spellings(source.path.stem) for form in (unquote(spelling), spelling)]
        subject = next((found for name in candidates if (found := index.find(name)) is not None), None)
        if subject is None:
            refuse(
                str(source.path),
                f"its name is that of no {noun} here, such as {shown(names[0] if names else None)}. "
                "Move the file away, rename it, or choose the --split that the results are for.",
            )
        if owners.setdefault(subject, source) is not source:
            refuse(str(source.path), f"{owners[subject].path} is for the same {noun}. Give one detector's folder.")
    return np.array(list(owners), np.int64)


def image_stems(split: Split) -> list[str]:
    return [stem_of(parts_of(path)[-1]) for path in split.paths.tolist()]


def video_frames(split: Split) -> tuple[list[str], list[int]]:
    """Each image's sequence and frame number."""
    if split.sequences is None or split.frames is None:
        raise ResultsError(f"The {split.name} split has no numbered video frames. Use COCO results instead.")
    return split.sequences.tolist(), split.frames.tolist()


def read_visdrone(sources: Sequence[Source], dataset: Dataset, split: Split) -> Rows:
    images = _subjects(sources, image_stems(split), "image", lambda stem: [stem, stem_of(stem)])
    table = read_table(sources, _VISDRONE)
    categories, first_rows, codes = np.unique(table.numbers[:, 5], return_index=True, return_inverse=True)
    # The toolkit passes over 0 and 11. With nothing above 9, though, a 0 means that the classes count from 0.
    scored = categories != _VISDRONE_OTHERS
    if categories.max(initial=0) >= _VISDRONE_LAST_CLASS:
        scored &= categories != _VISDRONE_REGION
    class_ids = np.full(len(categories), NOT_SCORED)
    class_ids[scored] = find_classes(
        dataset, categories[scored].tolist(), lambda code: table.place(int(first_rows[scored][code]))
    )
    boxes, scores = table.numbers[:, :4], table.numbers[:, 4]
    return Rows(images[table.files], boxes, scores, class_ids[codes], table.place, in_file_order=True)


def read_video(sources: Sequence[Source], dataset: Dataset, split: Split) -> Rows:
    sequences, frames = video_frames(split)
    names = list(dict.fromkeys(sequences))
    owners = _subjects(sources, names, "sequence", lambda stem: [stem, re.split(r"(?i)_det(?:_|$)", stem)[0]])
    table = read_table(sources, _VIDEO)
    image_at = {key: image for image, key in enumerate(zip(sequences, frames, strict=True))}
    file_sequences = [names[owner] for owner in owners]
    keys = zip(map(file_sequences.__getitem__, table.files), table.numbers[:, 0], strict=True)
    images = np.fromiter((image_at.get(key, -1) for key in keys), np.int64, len(table.files))
    for row in np.flatnonzero(images < 0)[:1].tolist():
        refuse(
            table.place(row),
            f"{file_sequences[table.files[row]]} has no frame {table.numbers[row, 0]:g} in the {split.name} split. "
            "Number the frames as their image files are numbered, from 1.",
        )
    return Rows(images, table.numbers[:, 2:6], table.numbers[:, 6], np.full(len(images), ANY_CLASS), table.place)


def read_voc(sources: Sequence[Source], dataset: Dataset, split: Split) -> Rows:
    classes = _subjects(sources, dataset.classes, "class", lambda stem: [stem, re.sub(r"(?i)^.*?det_.+?_", "", stem)])
    table = read_table(sources, _VOC)
    code_of = {name: code for code, name in enumerate(dict.fromkeys(table.names))}
    finder, names = ImageFinder(split), list(code_of)
    images = finder.indices(
        names, [finder.by_name(name) for name in names], lambda code: table.place(table.names.index(names[code]))
    )
    codes = np.array([code_of[name] for name in table.names], np.int64)
    top_left = table.numbers[:, 1:3] - 1  # the devkit counts pixels from 1, and includes both ends
    with np.errstate(over="ignore"):  # an absurd number is refused later, with its line
        xywh = np.hstack([top_left, table.numbers[:, 3:5] - top_left])
    return Rows(images[codes], xywh, table.numbers[:, 0], classes[table.files], table.place)


TEXT_READERS: dict[str, Callable[[Sequence[Source], Dataset, Split], Rows]] = {
    "visdrone": read_visdrone,
    "uavdt": read_video,
    "detrac": read_video,
    "voc07": read_voc,
    "voc": read_voc,
}
