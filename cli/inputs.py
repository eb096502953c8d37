"""From options to settings, datasets and caches. Commands import this when they run, to keep `--help` quick."""

import logging
from pathlib import Path
from typing import Any

from ..cache import PriorCache, choose_variant
from ..configs.errors import SettingsError
from ..configs.loading import load_settings, parse_assignments, read_prompts, split_presets
from ..configs.settings import Settings
from ..configs.settings.priors import split_phrases
from ..pipeline.cached_split import default_folder
from ..pipeline.datasets import Dataset, open_dataset
from .options import class_names

log = logging.getLogger(__name__)

_KEYS = {
    "proposer": "proposer.model",
    "segmenter": "segmenter.model",
    "threshold": "proposer.threshold",
    "minutes": "train.minutes",
    "init": "train.init",
    "device": "machine.device",
}


def read_settings(
    preset: str | None,
    config: Path | None,
    assignments: list[str] | None,
    prompts: dict[str, list[str]] | None = None,
    *,
    suit_hardware: bool = False,
    unlabelled: bool = False,
    defaults: dict[str, Any] | None = None,
    **flags: Any,
) -> Settings:
    overrides = parse_assignments(assignments or [])
    overrides |= {_KEYS[flag]: value for flag, value in flags.items() if value is not None}
    layers = [defaults or {}, overrides]
    if prompts:
        layers.append({"proposer.prompts": prompts})
    settings = load_settings(preset or "base", config, *layers)
    if suit_hardware:
        from ..pipeline.hardware import find_hardware

        default = find_hardware(settings.machine).preset
        return load_settings(
            with_detector_preset(preset, "tiny" if unlabelled and default == "small" else default), config, *layers
        )
    return settings


def with_detector_preset(given: str | None, default: str) -> str:
    detector, priors = split_presets(given) if given else (None, None)
    return ",".join(filter(None, [detector or default, priors]))


def gather_prompts(file: Path | None, given: list[str] | None, classes: list[str] | None) -> dict[str, list[str]]:
    """Each `--prompt` adds phrases to a class, and together they replace the file's."""
    prompts = read_prompts(file) if file else {}
    wanted = set(map(str.casefold, classes or prompts))
    if unused := [name for name in prompts if name.casefold() not in wanted]:
        log.info("%s: left out, as they are not among --classes: %s", file, ", ".join(unused))
    added: dict[str, list[str]] = {}
    for prompt in given or []:
        name, _, text = (part.strip() for part in prompt.partition("="))
        if not (name and split_phrases(text)):
            raise SettingsError(f"--prompt {prompt} needs a class and a phrase, as in --prompt pedestrian=person.")
        added.setdefault(name, []).extend(split_phrases(text))
    return {name: phrases for name, phrases in prompts.items() if name.casefold() in wanted} | added


def cache_folder(dataset: Path, cache: Path | None) -> Path:
    return cache or default_folder(dataset) / "cache"


def run_folder(dataset: Path, out: Path | None) -> Path:
    return out or default_folder(dataset) / "train"


def open_with_priors(
    path: Path, cache: Path | None, variant_id: str | None, classes: str | None, settings: Settings, **reading: Any
) -> tuple[Dataset, PriorCache]:
    """The cache remembers its classes, so the dataset is opened with those."""
    if not path.exists():
        open_dataset(path)  # names the real cause, rather than the cache that is missing because of it
    folder = cache_folder(path, cache)
    variant = choose_variant(folder, settings, class_names(classes), variant_id)
    return open_dataset(path, classes=variant.classes, **reading), PriorCache(folder, variant)
