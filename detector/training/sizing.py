"""The settings that follow from the training set: the canvas and the size of the query pool."""

import logging
import math

import numpy as np

from ...configs.settings import MAX_QUERIES, STRIDE, InputSettings, ModelSettings, Settings
from ...configs.settings.budget import TRAINED
from ...pipeline.datasets import Kind, Split

log = logging.getLogger(__name__)

_VISIBLE_SIDE = 20  # canvas pixels that three objects in four should reach
_USUAL_PIXELS = 640 * 640
_MAX_ENLARGEMENT = 2


def size_model(settings: Settings, split: Split) -> ModelSettings:
    """The model's settings with every `None` worked out."""
    is_object = split.labels.kinds == Kind.OBJECT
    owners = np.repeat(np.arange(len(split)), np.diff(split.offsets))[is_object]
    crowds = np.bincount(owners, minlength=len(split))
    sides = np.diff(split.labels.boxes[is_object].reshape(-1, 2, 2), axis=1)[:, 0] / split.sizes[owners]

    queries, decoder = settings.queries, settings.decoder
    last_share, dropped = decoder.read_budget(TRAINED).left_after(decoder.layers - 1)
    needed = math.ceil(max(1, np.quantile(crowds, 0.995, method="higher")) / last_share) + dropped
    selected = min(MAX_QUERIES, max(queries.min_selected, needed)) if queries.selected is None else queries.selected
    places = round((selected + queries.learned) * last_share) - dropped
    if (ceiling := np.minimum(crowds, places).sum() / crowds.sum()) < 0.99:
        log.warning(
            "Without priors, %d queries reach the last layer, so at most %.1f%% of the training objects can be "
            "found. Raise queries.selected or queries.learned, or prune less.",
            *(places, 100 * ceiling),
        )
    sections = settings.model_dump(include=set(ModelSettings.model_fields))
    sections["queries"]["selected"] = selected
    sections["input"]["size"] = settings.input.size or _choose_canvas(split, np.sqrt(sides.prod(1)), settings.input)
    return ModelSettings.model_validate(sections)


def _choose_canvas(split: Split, object_shares: np.ndarray, settings: InputSettings) -> tuple[int, ...]:
    """The images' usual shape, just large enough to keep small objects visible."""
    aspect, native = np.median(split.sizes[:, 0] / split.sizes[:, 1]), np.median(split.sizes.prod(1))
    wanted = (_VISIBLE_SIDE / max(np.quantile(object_shares, 0.25), 1e-6)) ** 2
    pixels = min(np.clip(wanted, min(native, _USUAL_PIXELS), native * _MAX_ENLARGEMENT**2), settings.max_pixels)
    strides = np.sqrt([pixels * aspect, pixels / aspect]) / STRIDE
    rounded = strides.round() if strides.round().prod() * STRIDE**2 <= settings.max_pixels else np.floor(strides)
    return tuple(int(side) for side in (rounded * STRIDE).clip(64, 4096))
