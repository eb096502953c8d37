"""Finding a pretrained model's files, and loading them without running anything that they hold."""

import json
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download, try_to_load_from_cache
from huggingface_hub.utils.tqdm import disable_progress_bars

from ..cache.files import content_key
from ..cache.variants import Source, fingerprint
from ..configs.errors import ModelError, first_line

_ALTERNATIVES = {
    "proposer": "facebook/detr-resnet-50 or google/owlvit-base-patch32",
    "segmenter": "facebook/sam2.1-hiera-tiny or facebook/sam-vit-base",
    "init": "PekingU/rtdetr_r50vd or a finished run's folder. `--init none` starts from an ImageNet backbone alone",
}
# Beside the weights, only these decide a model's numbers; a licence or a note in its folder does not.
_DESCRIPTIONS = [
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "*.index.json",
]
_WEIGHT_FORMATS = ["*.safetensors", "pytorch_model*.bin"]  # in order of preference


@dataclass(frozen=True)
class Weights:
    name: str  # as the user gave it
    role: str  # proposer or segmenter
    folder: Path
    commit: str | None  # on the hub

    @cached_property
    def model_type(self) -> str:
        try:
            return json.loads((self.folder / "config.json").read_bytes())["model_type"]
        except (OSError, ValueError, KeyError, TypeError):
            raise self.unusable("it has no readable config.json") from None

    @cached_property
    def digest(self) -> str:
        """Follows the files' content, so that a hub name and a local copy share one cache."""
        described = [path for pattern in _DESCRIPTIONS for path in self.folder.glob(pattern)]
        return fingerprint(files={path.name: content_key(path) for path in described + _weight_files(self.folder)})

    def source(self, revision: int) -> Source:
        return Source(digest=self.digest, commit=self.commit, revision=revision)

    def load_model(self, model_class: Any) -> Any:
        model, report = self._load(model_class, output_loading_info=True, dtype="float32")
        if missing := sorted(report["missing_keys"]):  # transformers would leave these random
            raise self.unusable(f"it lacks {len(missing)} weights, such as {missing[0]}")
        return model.eval().requires_grad_(False)

    def load_processor(self, processor_class: Any) -> Any:
        return self._load(processor_class)

    def unusable(self, reason: str) -> ModelError:
        return ModelError(f"Cannot use {self.name} as the {self.role}: {reason}. {_ways_out(self.role)}")

    def _load(self, loader: Any, **options: Any) -> Any:
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            return loader.from_pretrained(self.folder, trust_remote_code=False, **options)
        except Exception as error:  # each file format and model family raises its own kind
            raise self.unusable(first_line(error)) from error


def find_weights(name: str, role: str) -> Weights:
    """A local folder as it is, or a hub model (`NAME` or `NAME@COMMIT`), downloaded if need be."""
    path, commit = Path(name).expanduser(), None
    if not path.is_dir():
        if path.exists() or name.startswith(("/", ".", "~")):
            raise ModelError(f"The {role} {name} is not a folder in transformers' format. {_ways_out(role)}")
        path = _download(name, role)
        commit = path.name
    weights = Weights(name, role, path, commit)
    if not _weight_files(path):
        raise weights.unusable("it has no model.safetensors")
    return weights


def _download(name: str, role: str) -> Path:
    folder, (repository, _, revision) = Path(), name.partition("@")
    for pattern in _WEIGHT_FORMATS:
        patterns = [*_DESCRIPTIONS, pattern]
        try:
            # Bars for a model that is already here would only be noise.
            with disable_progress_bars() if _is_downloaded(repository) else nullcontext():
                folder = Path(str(snapshot_download(repository, revision=revision or None, allow_patterns=patterns)))
        except Exception as error:  # the hub client lets its HTTP library's errors through
            raise ModelError(f"Cannot download the {role} {name} ({first_line(error)}).\n{_ways_out(role)}") from error
        if _weight_files(folder):
            break
    return folder


def _is_downloaded(name: str) -> bool:
    return isinstance(try_to_load_from_cache(name, "model.safetensors"), str)


def _weight_files(folder: Path) -> list[Path]:
    return next((files for pattern in _WEIGHT_FORMATS if (files := sorted(folder.glob(pattern)))), [])


def _ways_out(role: str) -> str:
    return (
        f"Give a local copy with `--{role} FOLDER` (`hf download NAME --local-dir FOLDER` makes one), "
        f"or another model with `--{role} NAME`, such as {_ALTERNATIVES[role]}."
    )
