"""What a run will do. It is settled once and stored, so that a resumed run follows the same schedule."""

import hashlib
import logging
import math
import time
from typing import Any

import numpy as np
import torch

from ...cache import Variant
from ...configs.errors import DatasetError, SettingsError
from ...configs.settings import PRIOR_SECTIONS, Section, Settings, TrainSettings
from ...pipeline.cached_split import CachedSplit
from ...pipeline.datasets import Dataset, Kind
from ...pipeline.hardware import Hardware
from ..checkpoint import ModelCard
from ..init import Init, Loaded, starting_backbone
from ..inputs.loading import load_ahead
from ..model.backbone import Backbone
from ..model.network import Network
from .augment import TrainingBatches
from .sizing import size_model
from .trainer import Trainer

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_WARM_UP_STEPS, _FEWEST_TIMED_STEPS = 4, 4
_CALIBRATION_SHARE, _LONGEST_CALIBRATION = 0.03, 30.0  # of the budget; seconds
_SAFETY = 0.95  # leaves room for saving, and for a step's time to drift
_VALIDATION_SHARE = 0.04


class Request(Section):
    """What the user asked for. A run continues only while this is unchanged."""

    settings: dict[str, dict[str, Any]]
    priors: str | None
    data: str | None  # None until the images have been read

    @classmethod
    def of(cls, settings: Settings, variant: Variant | None, *splits: CachedSplit) -> "Request":
        digest = hashlib.sha256()
        for images in splits:
            labels = images.split.labels
            for column in (images.keys, images.split.offsets, labels.boxes, labels.class_ids, labels.kinds):
                digest.update(column.tobytes())
        data = digest.hexdigest()[:16] if splits else None
        return cls(settings=_deciding(settings), priors=variant and variant.id, data=data)

    def changes_since(self, earlier: "Request") -> list[str]:
        before = _deciding(Settings.model_validate(earlier.settings))  # a setting that is newer takes its default
        changes = [
            f"{section}.{key} was {before[section][key]}, and is now {value}"
            for section, values in self.settings.items()
            for key, value in values.items()
            if before[section][key] != value
        ]
        if self.priors != earlier.priors:
            changes.append(f"the priors were {earlier.priors}, and are now {self.priors}")
        if self.data not in (None, earlier.data):
            changes.append("the images or labels differ")
        return changes


def _deciding(settings: Settings) -> dict[str, dict[str, Any]]:
    return settings.model_dump(mode="json", exclude={"machine", *PRIOR_SECTIONS})


class Plan(Section):
    format_version: int = FORMAT_VERSION
    request: Request
    card: ModelCard
    steps: int
    validations: int


def check_start(settings: Settings, variant: Variant | None) -> None:
    """Fetches the weights that a new run starts from, and raises if they are of no use."""
    Backbone(starting_backbone(settings, variant), settings.input.size).check()


def make_plan(request: Request, settings: Settings, dataset: Dataset, images: CachedSplit, hardware: Hardware) -> Plan:
    started = time.monotonic()
    usable = images.split.take(np.flatnonzero(images.readable))
    if not (usable.labels.kinds == Kind.OBJECT).any():
        raise DatasetError(f"{dataset.root} has no readable training image with an object. See `damm check`.")
    variant = images.cache.variant if settings.queries.use_priors else None
    if settings.train.init is not None:
        settings = Init.open(settings.train.init).shape(settings, variant)
    card = ModelCard(
        settings=size_model(settings, usable),
        classes=dataset.classes,
        category_ids=dataset.category_ids,
        dataset_format=dataset.format,
        priors=variant,
        embedding_width=images.priors(int(images.readable.argmax())).proposals.embeddings.shape[1],
    )
    train = settings.train
    if train.minutes is None:
        steps = train.steps or math.ceil(train.epochs * len(usable) / train.batch_size)
        return Plan(request=request, card=card, steps=steps, validations=train.validations)

    budget = 60 * train.minutes
    step_seconds = _time_a_step(
        card, settings, images, hardware, min(_CALIBRATION_SHARE * budget, _LONGEST_CALIBRATION)
    )
    # A float32 forward pass costs at most about what training on the image does.
    validation_seconds = min(train.validation_images, len(dataset.split("val"))) * step_seconds / train.batch_size
    validations = min(train.validations, int(_VALIDATION_SHARE * budget / validation_seconds))
    left = _SAFETY * (budget - (time.monotonic() - started)) - validations * validation_seconds
    if left < step_seconds:
        raise SettingsError(
            f"A step takes {step_seconds:.1f} s here, so timing a few used up --minutes {train.minutes:g}. "
            "Allow more, or give `--set train.steps=N`."
        )
    return Plan(request=request, card=card, steps=int(left / step_seconds), validations=validations)


def start_trainer(card: ModelCard, settings: Settings, steps: int, hardware: Hardware, pretrained: bool) -> Trainer:
    """`pretrained` is false where saved weights will follow, so that resuming downloads nothing."""
    network, loaded = _start_network(card, settings.train, pretrained)
    if loaded is not None:
        log.info("Starting from %s, on %s\n%s", settings.train.init, card.settings.backbone.name, loaded.describe())
    return Trainer(network, settings.train, steps, hardware)


def _start_network(card: ModelCard, settings: TrainSettings, pretrained: bool) -> tuple[Network, Loaded | None]:
    torch.manual_seed(settings.seed)
    if pretrained and settings.init is not None:
        return Init.open(settings.init).start(card)
    return card.build_network(pretrained), None


def _time_a_step(card: ModelCard, settings: Settings, images: CachedSplit, hardware: Hardware, seconds: float) -> float:
    """Trains a throwaway network, so that the real run does not depend on how long this took."""
    log.info("Timing a few steps to fit the schedule into %g minutes", settings.train.minutes)
    steps = 1_000_000
    trainer = Trainer(_start_network(card, settings.train, pretrained=True)[0], settings.train, steps, hardware)
    ends = []
    with load_ahead(TrainingBatches(images, settings, card.canvas, steps), range(steps), hardware) as batches:
        for batch in batches:
            trainer.train_on(batch)
            ends.append(time.monotonic())
            if len(ends) > _WARM_UP_STEPS + _FEWEST_TIMED_STEPS and ends[-1] - ends[0] > seconds:
                break
    # The early steps also pay for kernels that are chosen once for each new shape.
    return float(np.diff(ends[max(_WARM_UP_STEPS, len(ends) // 3) :]).mean())
