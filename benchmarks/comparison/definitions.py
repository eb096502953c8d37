"""What decides an arm's results. Results are filed under it, so a changed arm never meets its old ones."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import damm.detector
from damm.cache.variants import fingerprint
from damm.configs.settings import Settings
from damm.pipeline.cached_split import image_keys
from damm.pipeline.datasets import Dataset

log = logging.getLogger("damm.compare")

DEFINITION = "arm.json"


def flatten(sections: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}


def data_digest(dataset: Dataset) -> str:
    digest = hashlib.sha256(json.dumps(dataset.classes).encode())
    for name, split in dataset.splits.items():
        digest.update(",".join(image_keys(split.paths, name)).encode())
        for column in (split.offsets, split.labels.boxes, split.labels.class_ids, split.labels.kinds):
            digest.update(column.tobytes())
    return digest.hexdigest()[:16]


def code_digest() -> str:
    paths = sorted(Path(damm.detector.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


def find_folder(arms: Path, name: str, definition: dict[str, Any]) -> Path:
    """The folder of an arm with this definition, under any name, or else a new one."""
    stored = {path.parent: _changes(json.loads(path.read_bytes()), definition) for path in arms.glob(f"*/{DEFINITION}")}
    namesakes = sorted(folder for folder in stored if folder.name.rpartition("-")[0] == name)
    if same := [folder for folder in (*namesakes, *sorted(stored)) if not stored[folder]]:
        return same[0]
    if namesakes:
        nearest = min(namesakes, key=lambda folder: len(stored[folder]))
        log.warning("%s has changed (%s), so %s is left out.", name, "; ".join(stored[nearest]), nearest)
    return arms / f"{name}-{fingerprint(**definition)[:8]}"


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    defaults = flatten(Settings().model_dump(mode="json"))  # a setting that is newer than a result had its default
    before = {key: defaults[key] for key in now if key in defaults} | before
    return [
        f"{key} was {before.get(key)}, and is now {now.get(key)}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
