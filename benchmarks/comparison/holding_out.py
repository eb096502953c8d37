"""A split to choose on, carved from the training images."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from damm.configs.errors import DatasetError
from damm.pipeline.datasets import Dataset, Split, holdout
from damm.pipeline.datasets.drafts import DraftImage

_LEAST_SHARE, _MOST_SHARE = 0.15, 0.35


def hold_out(dataset: Dataset) -> Dataset:
    """Part of the training split takes the place of every other split."""
    whole = dataset.split("train")
    held = _held(whole)
    if held.all():
        raise DatasetError(f"{dataset.root} has too few training images to hold some out. Add more.")
    rest, held_out = whole.take(np.flatnonzero(~held)), whole.take(np.flatnonzero(held))
    return replace(dataset, splits={"train": rest, "val": replace(held_out, name="val")})


def _held(images: Split) -> NDArray[np.bool_]:
    """Every fourth place where files are named after places, so that no one city decides; else damm's usual rule."""
    paths = images.paths.tolist()
    places = np.array([re.split(r"\d", Path(path).name)[0] for path in paths])
    held = np.isin(places, np.unique(places)[1::4])
    if images.sequences is None and _LEAST_SHARE <= held.mean() <= _MOST_SHARE:
        return held
    sequences = [None] * len(paths) if images.sequences is None else images.sequences.tolist()
    return holdout.hold_out([DraftImage(path, sequence=one) for path, one in zip(paths, sequences, strict=True)])[0]
