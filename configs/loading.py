"""Settings from a preset, a file and `--set`, each overriding the one before."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .errors import SettingsError
from .settings import Settings
from .settings.priors import split_phrases
from .spelling import suggest
from .text_yaml import null_to_none, parse_yaml, read_text

_PRESET_FOLDER = Path(__file__).parent / "presets"
PRESETS = {path.stem: path for path in sorted(_PRESET_FOLDER.glob("*.yaml"))}
PRIOR_PRESETS = {path.stem: path for path in sorted(_PRESET_FOLDER.glob("priors/*.yaml"))}

_KEYS = [f"{section}.{key}" for section, values in Settings().model_dump().items() for key in values]
_LENGTHS = {"train.epochs", "train.steps", "train.minutes"}


def load_settings(
    preset: str = "base",
    config: Path | str | None = None,
    *layers: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
) -> Settings:
    """`overrides` maps keys such as `train.epochs` to values, as do any `layers`, which it overrides in turn.

    `preset` names a detector's preset, one for the priors, or one of each, as in `small,fast`.
    """
    paths = PRESETS | PRIOR_PRESETS
    sources = [(f"preset {name}", _read_file(paths[name])) for name in split_presets(preset) if name]
    if config is not None:
        sources.append((str(config), _read_file(Path(config))))
    sources += [("", dict(layer)) for layer in (*layers, overrides or {})]

    sections: dict[str, dict[str, Any]] = {}
    origins: dict[str, str] = {}
    for origin, values in sources:
        lengths = sorted(key for key in _LENGTHS if values.get(key) is not None)
        if len(lengths) > 1:
            raise SettingsError(f"{origin and origin + ': '}Give one length of schedule, not {' and '.join(lengths)}.")
        if lengths:  # the latest source decides the schedule's length, in whichever unit
            for key in _LENGTHS:
                sections.get("train", {}).pop(key.partition(".")[2], None)
        for key, value in values.items():
            origins[key] = f"{origin}: " if origin else ""
            if key not in _KEYS:
                raise SettingsError(f"{origins[key]}There is no setting {key!r}. Did you mean {_nearest(key)!r}?")
            section, _, name = key.partition(".")
            earlier = sections.setdefault(section, {}).get(name)
            if isinstance(earlier, dict) and isinstance(value, dict):
                value = earlier | value
            sections[section][name] = value
    stated = {key for key, origin in origins.items() if not origin.startswith("preset ")}
    try:
        return Settings.model_validate(sections | {"stated": stated})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        given = f" cannot be {first['input']!r}" if key in origins and first["type"] != "missing" else ""
        reason = first["msg"].removeprefix("Value error, ")
        raise SettingsError(f"{origins.get(key, '')}{key or 'Settings'}{given}: {reason}.") from None


def split_presets(names: str) -> tuple[str | None, str | None]:
    """The detector's preset and the priors'."""
    given = [name.strip() for name in names.split(",")]
    for name in given:
        if name not in PRESETS | PRIOR_PRESETS:
            raise SettingsError(f"There is no preset {name!r}. {suggest(name, PRESETS | PRIOR_PRESETS)}")
    kinds = [[name for name in given if name in kind] for kind in (PRESETS, PRIOR_PRESETS)]
    if rivals := next((kind for kind in kinds if len(kind) > 1), None):
        raise SettingsError(f"The presets {' and '.join(rivals)} are alternatives. Give one of them.")
    return next(iter(kinds[0]), None), next(iter(kinds[1]), None)


def read_prompts(path: Path) -> dict[str, list[str]]:
    """Each class's phrases, from a YAML or JSON file."""
    entries = parse_yaml(read_text(path).expandtabs(2), str(path))
    if not (entries and isinstance(entries, dict)):
        raise SettingsError(f"{path} is not a file of prompts. Write a line such as 'car: sedan, taxi' for each class.")
    prompts = {}
    for name, phrases in entries.items():
        phrases = split_phrases(phrases) if isinstance(phrases, str) else phrases
        if not (phrases and isinstance(phrases, list) and all(isinstance(one, str) and one.strip() for one in phrases)):
            raise SettingsError(f"{path}: {name!r} needs a phrase or a list of them, as in '{name}: sedan, taxi'.")
        prompts[name] = phrases
    return prompts


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`section.key=value` texts as overrides. Values stay text until validation gives them their type."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise SettingsError(f"--set {assignment} has no value. Write it as section.key=value.")
        overrides[key] = parse_yaml(text, f"--set {key}") if text.startswith(("[", "{")) else null_to_none(text)
    return overrides


def _nearest(key: str) -> str:
    same_name = [known for known in _KEYS if known.partition(".")[2] == key.rpartition(".")[2]]
    return get_close_matches(key, same_name or _KEYS, n=1, cutoff=0)[0]


def _read_file(path: Path) -> dict[str, Any]:
    sections = parse_yaml(read_text(path), str(path)) or {}
    if not isinstance(sections, dict):
        raise SettingsError(f"{path} must hold sections, such as 'train: {{epochs: 12}}'.")
    values = {}
    for section, entries in sections.items():
        if isinstance(entries, dict):
            values |= {f"{section}.{key}": null_to_none(value) for key, value in entries.items()}
        elif entries != "" or section not in Settings.model_fields:
            values[section] = null_to_none(entries)
    return values
