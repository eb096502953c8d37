"""Settings from a preset, a file and `--set`, each overriding the one before."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from .errors import SettingsError
from .settings import Settings
from .spelling import suggest
from .text_yaml import TextLoader

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.yaml"))}
MAX_CHARACTERS = 1_000_000
MAX_NESTING = 8

_KEYS = [f"{section}.{key}" for section, values in Settings().model_dump().items() for key in values]
_LENGTHS = {"train.epochs", "train.steps", "train.minutes"}


def load_settings(
    preset: str = "base",
    config: Path | str | None = None,
    *layers: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
) -> Settings:
    """`overrides` maps keys such as `train.epochs` to values, as do any `layers`, which it overrides in turn."""
    if preset not in PRESETS:
        raise SettingsError(f"There is no preset {preset!r}. {suggest(preset, PRESETS)}")
    sources = [(f"preset {preset}", _read_file(PRESETS[preset]))]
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


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`section.key=value` texts as overrides. Values stay text until validation gives them their type."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise SettingsError(f"--set {assignment} has no value. Write it as section.key=value.")
        overrides[key] = _parse_yaml(text, f"--set {key}") if text.startswith(("[", "{")) else _null_to_none(text)
    return overrides


def _nearest(key: str) -> str:
    same_name = [known for known in _KEYS if known.partition(".")[2] == key.rpartition(".")[2]]
    return get_close_matches(key, same_name or _KEYS, n=1, cutoff=0)[0]


def _null_to_none(value: Any) -> Any:
    return None if value in ("null", "~", "") else value


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise SettingsError(f"Cannot read {path} ({error}). Give a YAML file saved as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise SettingsError(f"{path} has over {MAX_CHARACTERS:,} characters, so it is not a settings file.")
    sections = _parse_yaml(text, str(path)) or {}
    if not isinstance(sections, dict):
        raise SettingsError(f"{path} must hold sections, such as 'train: {{epochs: 12}}'.")
    values = {}
    for section, entries in sections.items():
        if isinstance(entries, dict):
            values |= {f"{section}.{key}": _null_to_none(value) for key, value in entries.items()}
        elif entries != "" or section not in Settings.model_fields:
            values[section] = _null_to_none(entries)
    return values


def _parse_yaml(text: str, origin: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING or isinstance(event, yaml.AliasEvent):
                problem = f"aliases, and nesting deeper than {MAX_NESTING}, are not read"
                raise SettingsError(f"{origin}, line {getattr(event.start_mark, 'line', 0) + 1}: {problem}.")
        return yaml.load(text, TextLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise SettingsError(f"{origin}{place}: {getattr(error, 'problem', error)}. Correct the YAML.") from None
