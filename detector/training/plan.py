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
from ...configs.settings import PRIOR_SECTIONS, Section, Settings
from ...pipeline.cached_split import CachedSplit
from ...pipeline.datasets import Dataset, Kind
from ...pipeline.hardware import find_hardware
from ..checkpoint import ModelCard
from ..init import Init, starting_backbone
from ..inputs.loading import load_ahead
from ..labelling import without_prior_inputs
from ..model.backbone import Backbone
from ..team import Team
from .augment import TrainingBatches
from .sizing import size_model
from .trainer import Trainer

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_WARM_UP_STEPS, _FEWEST_TIMED_STEPS = 4, 4
_CALIBRATION_SHARE, _LONGEST_CALIBRATION = 0.03, 30.0  # of the budget; seconds
_ENDLESS = 2**40  # steps of the network that is timed
_SAFETY = 0.95  # leaves room for saving, and for a step's time to drift
_VALIDATION_SHARE = 0.04
_STEPS_IN_AN_EPOCH, _CANVASES_ON_A_RANK = 100, 2  # the fewest that a growing batch aims for
_LONG_STEPS, _LONG_MINUTES = 5000, 20  # a run that repays compiling


class Request(Section):
    """What the user asked for. A run continues only while this is unchanged."""

    settings: dict[str, dict[str, Any]]
    priors: str | None
    data: str | None  # None until the images have been read

    @classmethod
    def of(cls, settings: Settings, variant: Variant | None, *splits: CachedSplit) -> Request:
        digest = hashlib.sha256()
        for images in splits:
            labels = images.split.labels
            for column in (images.keys, images.split.offsets, labels.boxes, labels.class_ids, labels.kinds):
                digest.update(column.tobytes())
        data = digest.hexdigest()[:16] if splits else None
        return cls(settings=_deciding(settings), priors=variant and variant.id, data=data)

    def changes_since(self, earlier: Request) -> list[str]:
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
    batch_size: int  # over all ranks, however many continue the run
    learning_rate: float
    steps: int
    validations: int


def check_start(settings: Settings, variant: Variant | None) -> None:
    """Fetches the weights that a new run starts from, and raises if they are of no use."""
    Backbone(starting_backbone(settings, variant), settings.input.size).check()


def make_plan(request: Request, settings: Settings, dataset: Dataset, images: CachedSplit, team: Team) -> Plan:
    """Every rank gets the same."""
    started = time.monotonic()
    usable = images.split.take(readable := np.flatnonzero(images.readable))
    if not (usable.labels.kinds == Kind.OBJECT).any():
        raise DatasetError(f"{dataset.root} has no readable training image with an object. See `damm check`.")
    if settings.queries.use_priors and not any(len(images.priors(one)) for one in readable.tolist()):
        log.warning("No training image has a prior, so this detector takes none. `damm inspect` has advice.")
        settings = without_prior_inputs(settings)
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
    batch_size = train.batch_size or grown_batch(train.base_batch, team.count, len(usable))
    rate = train.learning_rate * math.sqrt(batch_size / train.canvases)
    steps = _ENDLESS if train.minutes else train.steps or math.ceil(train.epochs * len(usable) / batch_size)
    plan = Plan(
        request=request,
        card=card,
        batch_size=batch_size,
        learning_rate=rate,
        steps=steps,
        validations=train.validations,
    )
    if train.minutes is None:
        return plan

    log.info("Timing a few steps to fit the schedule into %g minutes", train.minutes)
    budget = 60 * train.minutes
    step_seconds = _time_a_step(plan, settings, images, team, min(_CALIBRATION_SHARE * budget, _LONGEST_CALIBRATION))
    step_seconds, spent = max(team.collect((step_seconds, time.monotonic() - started)))
    # A float32 forward pass costs at most about what training on the image does.
    validation_seconds = min(train.validation_images, len(dataset.split("val"))) * step_seconds / batch_size
    validations = min(train.validations, int(_VALIDATION_SHARE * budget / validation_seconds))
    left = _SAFETY * (budget - spent) - validations * validation_seconds
    if left < step_seconds:
        raise SettingsError(
            f"A step takes {step_seconds:.1f} s here, so timing a few used up --minutes {train.minutes:g}. "
            "Allow more, or give `--set train.steps=N`."
        )
    return plan.model_copy(update={"steps": int(left / step_seconds), "validations": validations})


def grown_batch(base: int, ranks: int, images: int) -> int:
    """`base` canvases on each rank, or fewer where a small dataset would be left with few steps."""
    fewest = max(math.ceil(base / ranks), min(base, _CANVASES_ON_A_RANK))
    return ranks * min(base, max(fewest, images // (_STEPS_IN_AN_EPOCH * ranks)))


def start_training(
    plan: Plan, settings: Settings, images: CachedSplit, team: Team, pretrained: bool
) -> tuple[Trainer, TrainingBatches]:
    """`pretrained` is false where saved weights will follow, so that resuming downloads nothing."""
    if plan.batch_size < team.count:
        raise SettingsError(f"A step has {plan.batch_size} canvases, too few for {team.count} ranks. Start fewer.")
    train, card = settings.train.model_copy(update=plan.model_dump(include={"batch_size", "learning_rate"})), plan.card
    torch.manual_seed(train.seed)
    if pretrained and train.init is not None:
        network, loaded = Init.open(train.init).start(card)
        if plan.steps != _ENDLESS:
            log.info("Starting from %s, on %s\n%s", train.init, card.settings.backbone.name, loaded.describe())
    else:
        network = card.build_network(pretrained)

    hardware = find_hardware(settings.machine)
    trainer, is_gpu = Trainer(network, train, plan.steps, hardware, team), hardware.device.type == "cuda"
    is_long = train.minutes >= _LONG_MINUTES if train.minutes else plan.steps >= _LONG_STEPS
    if is_gpu and is_long if settings.machine.compile is None else settings.machine.compile:
        log.info("The first step compiles, which takes minutes; `--set machine.compile=false` skips that.")
        trainer.backpropagate.compile(whole=is_gpu)
    settings = settings.model_copy(update={"train": train})
    return trainer, TrainingBatches(images, settings, card.canvas, plan.steps, (team.own, team.count))


def _time_a_step(plan: Plan, settings: Settings, images: CachedSplit, team: Team, seconds: float) -> float:
    """Trains a throwaway network, so that the real run does not depend on how long this took."""
    (trainer, batches), ends = start_training(plan, settings, images, team, pretrained=True), []
    with load_ahead(batches, range(plan.steps), trainer.hardware) as loaded:
        for batch in loaded:
            trainer.train_on(batch)
            ends.append(time.monotonic())
            if len(ends) > _WARM_UP_STEPS + _FEWEST_TIMED_STEPS and team.any(ends[-1] - ends[0] > seconds):
                break
    # The early steps also pay for kernels that are chosen once for each new shape.
    return float(np.diff(ends[max(_WARM_UP_STEPS, len(ends) // 3) :]).mean())
