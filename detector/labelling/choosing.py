"""Which priors count as objects, and which as neither object nor background."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...cache import PriorCache, Proposals
from ...configs.errors import DatasetError
from ...configs.settings import Settings
from ...pipeline.cached_split import CachedSplit
from ...pipeline.datasets import Dataset, Kind, Labels, Split
from ...pipeline.datasets.drafts import DraftImage
from ...pipeline.datasets.holdout import hold_out
from ...pipeline.progress import track
from ..duplicates import distinct, overlaps

log = logging.getLogger(__name__)

_IMAGES_SAMPLED = 2000
_SAME_OBJECT_IOU = 0.5
_UNCERTAIN_SHARE = 0.3  # of the threshold; a prior below this is background
_SECOND_LOOK_IOU = 0.2


def choose_threshold(splits: Sequence[CachedSplit]) -> float:
    """Midway between the two groups that the scores fall into (Otsu's), as each proposer has its own scale."""
    from skimage.filters import threshold_otsu  # slow to load

    images = [(one, index) for one in splits for index in np.flatnonzero(one.readable).tolist()]
    sample = images[:: 1 + len(images) // _IMAGES_SAMPLED]
    scores = np.concatenate([[], *(one.priors(index).proposals.scores.max(1) for one, index in sample)])
    if not len(scores):
        return splits[0].cache.variant.proposer.threshold
    is_high = scores > threshold_otsu(scores)
    middle = np.mean([group.mean() for group in (scores[is_high], scores[~is_high]) if len(group)])
    scale = 10 ** (1 - np.floor(np.log10(middle)))
    return float(np.floor(scale * middle) / scale)  # to two digits, and down, so that priors of one score all pass


def sort_out(proposals: Proposals, threshold: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows that are objects, one for each, and the rows that may be."""
    scores, class_ids = proposals.scores.max(1), proposals.scores.argmax(1)
    rows = np.argsort(-scores, kind="stable")
    rows = rows[scores[rows] >= _UNCERTAIN_SHARE * threshold]
    rows = rows[distinct(proposals.boxes[rows], class_ids[rows], _SAME_OBJECT_IOU)]
    objects, uncertain = rows[scores[rows] >= threshold], rows[scores[rows] < threshold]
    # A loose box around an object would excuse every duplicate of that object.
    close = overlaps(proposals.boxes[uncertain], proposals.boxes[objects]) > _SECOND_LOOK_IOU
    return objects, uncertain[~(close & (class_ids[uncertain, None] == class_ids[objects])).any(1)]


def teaches_itself(dataset: Dataset) -> bool:
    """Whether training has no labels but those that the priors give."""
    return "train" in dataset.splits and not dataset.splits["train"].labelled


def without_prior_inputs(settings: Settings) -> Settings:
    """A detector that was given its own targets would only learn to repeat them."""
    queries = settings.queries.model_copy(update={"appearance": False, "polygon": False})
    return settings.model_copy(update={"queries": queries})


def label_with_priors(dataset: Dataset, cache: PriorCache, threshold: float | None = None) -> Dataset:
    """The train and val splits, model-labelled where they have no labels. A missing val split is held out."""
    splits = {name: dataset.splits[name] for name in ("train", "val") if name in dataset.splits}
    unlabelled = {name: CachedSplit(dataset, name, cache) for name, split in splits.items() if not split.labelled}
    threshold = choose_threshold([unlabelled["train"]]) if threshold is None else threshold
    splits |= {name: _labelled(images, threshold) for name, images in unlabelled.items()}
    train = splits["train"]
    objects = int((train.labels.kinds == Kind.OBJECT).sum())
    if not objects:
        raise DatasetError(
            f"No prior in {cache.folder} scores {threshold:g}, so there is nothing to learn from. Look at them with "
            "`damm inspect`, then try another --prompt or --proposer, or `--set train.label_threshold=SCORE`."
        )
    log.info(
        "The images have no labels, so %s priors that score %g or more are the targets, and %s are left undecided.",
        *(f"{objects:,}", threshold, f"{len(train.labels) - objects:,}"),
    )
    if "val" not in splits:
        splits["train"], splits["val"] = _part(train, dataset)
    return replace(dataset, splits=splits)


def _labelled(images: CachedSplit, threshold: float) -> Split:
    boxes, class_ids, kinds, counts = (
        [np.zeros((0, 4), np.float32)],
        [np.zeros(0, np.int64)],
        [],
        np.zeros(len(images), np.int64),
    )
    readable = np.flatnonzero(images.readable).tolist()
    for index in track(readable, f"Labelling {images.split.name}", len(readable)):
        proposals = images.priors(index).proposals
        objects, uncertain = sort_out(proposals, threshold)
        chosen = proposals[np.concatenate([objects, uncertain])]
        boxes.append(chosen.boxes)
        class_ids.append(chosen.scores.argmax(1))
        kinds += [Kind.OBJECT] * len(objects) + [Kind.DIFFICULT] * len(uncertain)
        counts[index] = len(chosen)
    labels = Labels.of(np.concatenate(boxes), np.concatenate(class_ids), kinds)
    return replace(
        images.split, labels=labels, offsets=np.append(0, counts.cumsum()), labelled=True, model_labelled=True
    )


def _part(images: Split, dataset: Dataset) -> tuple[Split, Split]:
    sequences = [None] * len(images) if images.sequences is None else images.sequences.tolist()
    held, how = hold_out(
        [DraftImage(path, sequence=one) for path, one in zip(images.paths.tolist(), sequences, strict=True)]
    )
    if held.all():
        raise DatasetError(f"{dataset.root} has too few images to hold some out for validation. Add more.")
    log.info("%d of %d images (%s) are held out for validation.", held.sum(), len(held), how)
    return images.take(np.flatnonzero(~held)), replace(images.take(np.flatnonzero(held)), name="val")
