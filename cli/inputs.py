"""From options to settings, datasets and caches. Commands import this when they run, to keep `--help` quick."""

from pathlib import Path
from typing import Any

from ..cache import PriorCache, choose_variant
from ..configs.errors import SettingsError
from ..configs.loading import load_settings, parse_assignments
from ..configs.settings import Settings
from ..pipeline.cached_split import default_folder
from ..pipeline.datasets import Dataset, open_dataset
from .options import class_names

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
    prompts: list[str] | None = None,
    *,
    suit_hardware: bool = False,
    defaults: dict[str, Any] | None = None,
    **flags: Any,
) -> Settings:
    overrides = parse_assignments(assignments or [])
    overrides |= {_KEYS[flag]: value for flag, value in flags.items() if value is not None}
    layers = [defaults or {}, overrides]
    if prompts:
        layers.append({"proposer.prompts": dict(map(_class_and_phrase, prompts))})
    settings = load_settings(preset or "base", config, *layers)
    if preset is None and suit_hardware:
        from ..pipeline.hardware import find_hardware

        return load_settings(find_hardware(settings.machine).preset, config, *layers)
    return settings


def _class_and_phrase(prompt: str) -> tuple[str, str]:
    name, _, phrase = (part.strip() for part in prompt.partition("="))
    if not (name and phrase):
        raise SettingsError(f"--prompt {prompt} needs a class and a phrase, as in --prompt pedestrian=person.")
    return name, phrase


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
