"""A model in transformers' format, loaded without running anything that its files hold."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...cache.files import content_key
from ...cache.variants import Source, fingerprint
from ...configs.errors import ModelError, first_line
from ...configs.json_depth import load_json
from .unsafe import why_unsafe

# Each role that a model can have, named as its option is, with models to suggest for it.
_ALTERNATIVES = {
    "proposer": "facebook/detr-resnet-50 or google/owlvit-base-patch32",
    "segmenter": "facebook/sam2.1-hiera-tiny or facebook/sam-vit-base",
    "init": "PekingU/rtdetr_r50vd or a finished run's folder. `--init none` starts from an ImageNet backbone alone",
}
# Beside the weights, only these decide a model's numbers; a licence or a note in its folder does not.
DESCRIPTIONS = [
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
WEIGHT_FORMATS = ["*.safetensors", "pytorch_model*.bin"]  # in order of preference
# Otherwise transformers downloads compiled code and runs it: some by default, and any that a config names as attention.
_NO_KERNELS = {"use_kernels": False, "attn_implementation": None}
# transformers patches its classes while it loads, and two loads at once can leave them patched for good.
_ONE_LOAD_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Weights:
    name: str  # as the user gave it
    role: str
    folder: Path
    commit: str | None  # on the hub

    @cached_property
    def model_type(self) -> str:
        try:
            return load_json((self.folder / "config.json").read_bytes())["model_type"]
        except OSError, ValueError, KeyError, TypeError:
            raise self.unusable("it has no readable config.json") from None

    @cached_property
    def digest(self) -> str:
        """Follows the files' content, so that a hub name and a local copy share one cache."""
        described = [path for pattern in DESCRIPTIONS for path in self.folder.glob(pattern)]
        return fingerprint(files={path.name: content_key(path) for path in described + weight_files(self.folder)})

    def source(self, revision: int) -> Source:
        return Source(digest=self.digest, commit=self.commit, revision=revision)

    def load_model(self, model_class: Any) -> Any:
        with _ONE_LOAD_AT_A_TIME, self._loading():
            model, report = self._from_pretrained(model_class, output_loading_info=True, dtype="float32", **_NO_KERNELS)
        if missing := sorted(report["missing_keys"]):  # transformers would leave these random
            raise self.unusable(f"it lacks {len(missing)} weights, such as {missing[0]}")
        return model.eval().requires_grad_(False)

    def load_processor(self, processor_class: Any) -> Any:
        with self._loading():
            return self._from_pretrained(processor_class)

    def unusable(self, reason: str) -> ModelError:
        return ModelError(f"Cannot use {self.name} as the {self.role}: {reason}. {ways_out(self.role)}")

    def _from_pretrained(self, loader: Any, **options: Any) -> Any:
        from transformers import PreTrainedConfig

        if _is_quantised(PreTrainedConfig.get_config_dict(self.folder)[0]):  # these fetch kernels of their own
            raise ValueError("it is quantised, and only a model's plain weights are read")
        return loader.from_pretrained(self.folder, trust_remote_code=False, **options)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        except Exception as error:  # each file format and model family raises its own kind
            raise self.unusable(why_unsafe(error) or first_line(error)) from error


def _is_quantised(config: dict[str, Any]) -> bool:
    """transformers also heeds the config of a part, such as the text encoder's."""
    parts = (part for part in config.values() if isinstance(part, dict))
    return config.get("quantization_config") is not None or any(map(_is_quantised, parts))


def weight_files(folder: Path) -> list[Path]:
    return next((files for pattern in WEIGHT_FORMATS if (files := sorted(folder.glob(pattern)))), [])


def ways_out(role: str) -> str:
    return (
        f"Give a local copy with `--{role} FOLDER` (`hf download NAME --local-dir FOLDER` makes one), "
        f"or another model with `--{role} NAME`, such as {_ALTERNATIVES[role]}."
    )
