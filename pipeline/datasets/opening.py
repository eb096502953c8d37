"""From a path to a Dataset: find the format, read it, then choose the images and classes."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from ...configs.errors import DatasetError, refuse_closed
from ...configs.spelling import suggest
from .assembly import assemble
from .classes import find_classes, keep_classes
from .drafts import NO_IMAGE, Draft
from .folders import SPLIT_NAMES, Folder, fold
from .formats import all_formats
from .holdout import hold_out
from .problems import Problem, Trouble
from .reading import Format, Source
from .records import ANY_CLASS, Dataset, Split

logger = logging.getLogger(__name__)

UNLABELLED = "images"
MODEL_LABELLED = "MODEL-LABELLED.txt"  # a file that marks a dataset's labels as a model's
_NOTES_LOGGED = 4

Selection = tuple[Draft, list[int]]  # a draft and some of its images


def open_dataset(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    classes: Sequence[str] | None = None,
    frame_step: int | None = None,
    limit: int | None = None,
    masks: bool = False,
) -> Dataset:
    """Reads the dataset in a folder, or the one that a label file describes. Raises DatasetError.

    `format` settles a tie between formats. `classes` picks a subset, in that order; for bare images and videos it
    names the classes. `frame_step` keeps every Nth frame, and `limit` the first N images of each split. None of
    these changes an image's id or its split. `masks` lets `masks.read_masks` find each label's mask later.
    Decisions and a summary of the problems are logged.
    """
    dataset = read_dataset(path, format=format, classes=classes, frame_step=frame_step, limit=limit, masks=masks)
    if not dataset.classes:
        raise DatasetError(
            f"{path} has images but no labels in a known format; to use it unlabelled, name its classes with "
            "--classes, or pass --format to learn which files that format needs"
        )
    _log(dataset.problems, path)
    return dataset


def read_dataset(
    path: str | os.PathLike[str],
    *,
    format: str | None,
    classes: Sequence[str] | None,
    frame_step: int | None,
    limit: int | None,
    masks: bool = False,
) -> Dataset:
    """`open_dataset` without the logging, and with no need for classes."""
    for option, value in (("--frame-step", frame_step), ("--limit", limit)):
        if value is not None and value < 1:
            raise DatasetError(f"{option} must be at least 1, not {value}")
    source = _source(Path(path), frame_step or 1, limit)
    chosen = _choose_format(source, format)
    reading = chosen.read(source)
    names, category_ids = reading.classes, reading.category_ids
    if chosen.name == UNLABELLED and classes is not None:
        names, category_ids = classes, range(1, len(classes) + 1)
    kept = range(len(names)) if classes is None else find_classes(classes, names)

    splits, dropped, problems = {}, {}, source.problems
    for name, (draft, images) in _select(source, reading.drafts).items():
        images = _thin(draft, images, source.frame_step)[:limit]
        if draft.read_late:
            draft.read_late(images)
            _require_labels(name, draft)
        if images := draft.usable(images):
            split = assemble(name, draft, images, masks)
            split = replace(split, model_labelled=_is_model_labelled(source.root, split))
            splits[name] = split if classes is None else keep_classes(split, kept, len(names))
            # Rows of no image count towards the split that their file is of, not one that was made from it.
            owners, class_ids = (
                {*images, NO_IMAGE} if reading.drafts.get(name) is draft else set(images),
                {*kept, ANY_CLASS},
            )
            lost = [one for one in draft.dropped if one.image in owners and one.class_id in class_ids]
            dropped[name] = sum(one.rows for one in lost)
            problems += (one.problem for one in lost)
    problems += (problem for draft in reading.drafts.values() for problem in draft.problems)
    _note_shared_images(source, splits)
    if not splits:
        raise DatasetError(f"{path} has no usable image{f'; {problems[0]}' if problems else ''}")
    kept_names = tuple(names[index] for index in kept)
    return Dataset(
        root=source.root.path,
        format=chosen.name,
        classes=kept_names,
        category_ids=tuple(category_ids[index] for index in kept),
        splits=splits,
        protocol=reading.protocol,
        prompts={name: reading.prompts[name] for name in kept_names if name in reading.prompts},
        occlusion_levels=reading.occlusion_levels,
        problems=tuple(problems),
        dropped=dropped,
        is_one_file=chosen.name == UNLABELLED and source.file is not None,
    )


def _source(path: Path, frame_step: int, limit: int | None) -> Source:
    path = Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for an unknown user
    if path.is_dir():
        return Source(Folder(path.resolve()), None, frame_step, limit)
    if not path.is_file():
        refuse_closed(path)
        raise DatasetError(f"{path} does not exist; give a dataset's folder, or its JSON or YAML file")
    folder = path.parent.resolve()
    root = folder.parent if fold(folder.name) == "annotations" else folder
    return Source(Folder(root), folder / path.name, frame_step, limit)


def _choose_format(source: Source, name: str | None) -> Format:
    formats, where = all_formats(), source.file or source.root.path
    if name is not None:
        if (format := formats.get(fold(name))) is None:
            raise DatasetError(f"there is no format {name!r}. {suggest(fold(name), formats)}")
        if not format.matches(source):
            raise DatasetError(f"{where} is not in the {format.name} format, which needs {format.expects}")
        return format
    found = [format for format in formats.values() if format.detected and format.matches(source)]
    if len(found) > 1:
        options = " or ".join(f"--format {format.name}" for format in found)
        raise DatasetError(f"{where} fits several formats; choose with {options}, or give a folder further down")
    if found:
        return found[0]
    if formats[UNLABELLED].matches(source):
        return formats[UNLABELLED]
    raise DatasetError(
        f"{where} holds no images, videos or labels in a known format ({', '.join(formats)}); "
        "unpack any archive first, or pass --format to learn which files that format needs"
    )


def _select(source: Source, drafts: Mapping[str, Draft]) -> dict[str, Selection]:
    """The usable images of each split, with a validation split made up where there is none."""
    selections: dict[str, Selection] = {}
    for name, draft in drafts.items():
        if not draft.read_late:
            _require_labels(name, draft)
        if usable := draft.usable(range(len(draft.images))):
            if draft.images[0].frame is not None:
                usable.sort(key=lambda index, images=draft.images: (images[index].sequence, images[index].frame))
            selections[name] = draft, usable
    if "train" in selections and "val" not in selections and drafts["train"].labelled:
        draft, usable = selections["train"]
        held, how = hold_out(draft.images)  # of all images, so that mending a label file moves none
        train, val = [index for index in usable if not held[index]], [index for index in usable if held[index]]
        if train and val:
            selections |= {"train": (draft, train), "val": (draft, val)}
            message = f"has no validation split, so {len(val):,} of {len(usable):,} training images ({how}) form one"
            source.note(source.file or source.root.path, message)
    return {name: selections[name] for name in SPLIT_NAMES if name in selections}


def _require_labels(name: str, draft: Draft) -> None:
    """If nothing at all could be read, the files are not what they seemed, and the images are not background."""
    if not draft.rows and (faults := draft.faults()):
        raise DatasetError(f"no label of the {name} split can be used; the first fault is {faults[0]}")
    if draft.rows and not draft.fractional:
        right, bottom = draft.column("x2"), draft.column("y2")
        if max(right.max(), bottom.max()) < 2 and (right % 1).any():
            raise DatasetError(
                f"{draft.sources[0][0]}: the boxes of the {name} split are fractions of the image, but this format "
                "has pixels; multiply them by each image's width and height"
            )


def _is_model_labelled(root: Folder, split: Split) -> bool:
    """The mark may lie below the root, as when unzipping has doubled the folder."""
    below = (root.at(path) for path in Path(split.paths[0]).parents if path.is_relative_to(root.path))
    return any(folder.file(MODEL_LABELLED) for folder in (root, *below))


def _note_shared_images(source: Source, splits: Mapping[str, Split]) -> None:
    for first, second in combinations(splits.values(), 2):
        if shared := len(set(first.paths.tolist()).intersection(second.paths.tolist())):
            message = f"lists {shared:,} images in both {first.name} and {second.name}, so scores will be too high"
            source.note(source.root.path, message)


def _thin(draft: Draft, images: list[int], step: int) -> list[int]:
    """Frames 1, 1 + step, ... of each sequence. Other images count as frames of their folder, in natural order."""
    if step == 1:
        return images
    frames = [image.frame or 0 for image in draft.images]
    stills = defaultdict(list)
    for index, image in enumerate(draft.images):
        if image.frame is None:
            folder, _, name = image.path.rpartition(os.sep)
            stills[folder].append((re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), index))
    for names in stills.values():
        for frame, (_, index) in enumerate(sorted(names), 1):
            frames[index] = frame
    return [index for index in images if (frames[index] - 1) % step == 0]


def _log(problems: Sequence[Problem], path: str | os.PathLike[str]) -> None:
    notes = defaultdict(list)
    for problem in problems:
        if problem.kind == Trouble.NOTE:
            notes[problem.message].append(problem)
    for first, *alike in list(notes.values())[:_NOTES_LOGGED]:
        logger.info("%s%s", first, f" (and {len(alike):,} more like it)" if alike else "")
    if len(notes) > _NOTES_LOGGED:
        logger.info("`damm check %s` lists %d more notes", path, len(notes) - _NOTES_LOGGED)
    if faults := Counter(problem.kind for problem in problems if problem.kind != Trouble.NOTE):
        counts = ", ".join(f"{kind}: {count:,}" for kind, count in faults.items())
        logger.warning("The dataset has problems (%s); `damm check %s` lists them", counts, path)
