"""From arms to entries: their settings, priors, weights and folders."""

import json
from dataclasses import dataclass
from typing import Any

import torch

from damm.configs.errors import ModelError, SettingsError, first_line
from damm.configs.loading import load_settings, split_presets
from damm.configs.settings import PRIOR_SECTIONS, ModelSettings, Settings
from damm.detector.training.sizing import size_model
from damm.pipeline.hardware import find_hardware
from damm.pipeline.prior_maker import PriorMaker
from damm.pipeline.weights import Weights, find_weights

from .arms import Arm
from .definitions import find_folder, flatten
from .priors import PriorSource
from .trials import Entry, Ground

_POOL = "POOL"
_NOT_DECIDING = ("machine.", "train.seed", "train.validation", *(f"{section}." for section in PRIOR_SECTIONS))
_RECIPE = "epochs steps minutes batch_size learning_rate backbone_rate weight_decay max_gradient_norm warmup ema_span"
_OF_RIVALS = ("input.size", "backbone.frozen_stride", "augment.", *(f"train.{key}" for key in _RECIPE.split()))


@dataclass(frozen=True)
class Common:
    """What the command line gives every arm, below the arm's own settings."""

    preset: str
    layers: list[dict[str, Any]]
    given: PriorSource | None

    def settings(self, preset: str | None = None, *layers: dict[str, Any]) -> Settings:
        """An arm's preset replaces only the one of its own kind, the detector's or the priors'."""
        pairs = zip(split_presets(preset or self.preset), split_presets(self.preset), strict=True)
        names = ",".join(filter(None, (own or shared for own, shared in pairs)))
        return load_settings(names, None, *self.layers, *layers)


def enter(name: str, arm: Arm, seeds: int, ground: Ground, common: Common) -> Entry:
    try:
        settings = _settings(arm, ground, common)
    except SettingsError as error:
        raise SettingsError(f"Arm {name}: {error}") from None
    uses_priors = arm.kind == "priors" or (arm.kind == "damm" and settings.queries.use_priors)
    priors = _prior_source(settings, ground, common.given) if uses_priors else None
    weights = _weights(arm.model or settings.proposer.model) if arm.kind == "fine-tuned" else None

    definition = {"kind": arm.kind, "data": ground.data_digest, "priors": priors and priors.variant.id}
    definition |= {"protocol": ground.dataset.protocol, "max_detections": ground.max_detections}
    if arm.kind != "priors":
        definition |= _deciding_settings(arm, settings) | {"hardware": _describe_hardware(settings, ground.threads)}
    if weights:
        definition |= {"weights": weights.digest, "own_size": arm.own_size, "prompts": settings.proposer.prompts}
    definition = json.loads(json.dumps(definition))  # as it will be read back
    folder = find_folder(ground.out / "arms", name, definition)
    return Entry(name, arm, settings, priors, weights, definition, folder, 1 if arm.kind == "priors" else seeds)


def _describe_hardware(settings: Settings, threads: int) -> str:
    hardware = find_hardware(settings.machine)
    is_gpu = hardware.device.type == "cuda"
    device = torch.cuda.get_device_name(hardware.device) if is_gpu else f"{threads} CPU thread{'s' * (threads > 1)}"
    return f"{device}, {hardware.precision}"


def _settings(arm: Arm, ground: Ground, common: Common) -> Settings:
    images, own = ground.dataset.split("train"), arm.settings
    if _POOL in own.values():
        pool = size_model(common.settings(arm.preset), images).queries.selected_count
        own = {key: pool if value == _POOL else value for key, value in own.items()}
    settings = common.settings(arm.preset, own)
    if "train.seed" in settings.stated:
        raise SettingsError("Its seeds count up from 0. Give --seeds, not train.seed.")
    if not arm.is_rival:
        return settings
    batch, canvas = settings.train.canvases, size_model(settings, images).input.size
    return common.settings(arm.preset, own, {"train.batch_size": batch, "input.size": canvas})


def _deciding_settings(arm: Arm, settings: Settings) -> dict[str, Any]:
    """A rival outlives changes to the settings that only our detector reads."""
    values = flatten(settings.model_dump(mode="json"))
    if arm.is_rival:
        read = (*_OF_RIVALS, "backbone.") if arm.kind == "rt-detr" else _OF_RIVALS
        return {key: values[key] for key in values if key.startswith(read)} | {"transformers": arm.transformers}
    stated = sorted(key for key in settings.stated if key.partition(".")[0] in ModelSettings.model_fields)
    outranking = {"stated": stated} if settings.train.init else {}  # these win over the shape of `train.init`
    return {key: values[key] for key in values if not key.startswith(_NOT_DECIDING)} | outranking


def _prior_source(settings: Settings, ground: Ground, given: PriorSource | None) -> PriorSource:
    if given and all(getattr(settings, name) == getattr(given.variant, name) for name in PRIOR_SECTIONS):
        if given.cost is None:
            raise SettingsError(
                f"Arms are charged for their priors, so give the time that filling {given.given} took with "
                "--precompute-seconds. It is the `seconds` of `damm precompute --json`."
            )
        return given
    variant = PriorMaker(ground.dataset.classes, settings, ground.dataset.prompts).variant
    return PriorSource(variant, ground.out / "priors" / variant.id)


def _weights(name: str) -> Weights:
    try:
        return find_weights(name, "proposer")
    except ModelError as error:  # its advice is about the proposer's option
        reason = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error).partition(". ")[0]
        raise ModelError(f"{name} cannot be had ({reason}). Give the arm a local copy as its `model`.") from None
