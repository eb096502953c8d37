"""YAML as plain text, lists and mappings."""

from pathlib import Path
from typing import Any

import yaml

from .errors import SettingsError

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 8


class TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text, so that a class named `no` stays one, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                problem = f"{key.value!r} is given twice; remove the repeated key"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise SettingsError(f"Cannot read {path} ({error}). Give a YAML file saved as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise SettingsError(f"{path} has over {MAX_CHARACTERS:,} characters, so it is not a settings file.")
    return text


def parse_yaml(text: str, origin: str) -> Any:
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


def null_to_none(value: Any) -> Any:
    return None if value in ("null", "~", "") else value
