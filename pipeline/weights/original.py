"""A checkpoint as its makers publish it, read as data alone and loaded into transformers' classes."""

import pickle
import warnings
from argparse import Namespace
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ...cache.files import content_key
from ...cache.variants import fingerprint
from ...configs.errors import ModelError, first_line
from . import grounding_dino, sam
from .folder import Weights
from .hub import snapshot
from .layouts import Layout, Tensors
from .unsafe import OLD_FORMAT, why_unsafe

_LAYOUTS = [grounding_dino.LAYOUT, sam.LAYOUT]
_SAM2_MARKER = "image_encoder.trunk.pos_embed"


@dataclass(frozen=True)
class OriginalWeights(Weights):
    """`folder` holds the tokenizer, if the model has one."""

    file: Path
    layout: Layout = field(repr=False)
    tensors: Tensors = field(repr=False)  # mapped from the file, so they cost no memory until they are used

    @cached_property
    def model_type(self) -> str:
        return self.layout.model_type

    @cached_property
    def digest(self) -> str:
        vocabulary = self.layout.tokenizer and content_key(self.folder / grounding_dino.VOCABULARY)
        return fingerprint(checkpoint=content_key(self.file), vocabulary=vocabulary)

    def load_processor(self, processor_class: Any) -> Any:
        with self._loading():
            return self.layout.processor(self.tensors, self.folder)

    def _from_pretrained(self, loader: Any, **options: Any) -> Any:
        import transformers

        try:
            config = self.layout.config(self.tensors)
        except KeyError as error:
            raise ValueError(f"it lacks the weight {error.args[0]}") from None
        model, report = getattr(transformers, self.layout.model_class).from_pretrained(
            None, config=config, state_dict=self.layout.convert(self.tensors), ignore_mismatched_sizes=True, **options
        )
        if strays := sorted([*report["unexpected_keys"], *(name for name, *_ in report["mismatched_keys"])]):
            raise ValueError(f"{len(strays)} of its weights do not fit {self.layout.title}, such as {strays[0]}")
        return model, report


def open_original(name: str, role: str, file: Path, update: bool) -> OriginalWeights:
    """The tensors say which model it is; the file's name counts for nothing."""
    try:
        tensors = _read(file)
        layout = _recognise(tensors, role)
    except ValueError as error:
        raise Weights(name, role, file.parent, None).unusable(str(error)) from error
    folder = file.parent
    if layout.tokenizer:
        try:
            folder = snapshot(layout.tokenizer, [grounding_dino.VOCABULARY], update=update)
        except Exception as error:  # the hub client lets its HTTP library's errors through
            raise ModelError(
                f"Cannot download the tokenizer of {name}, {layout.tokenizer} ({first_line(error)}).\n"
                f"Run `damm fetch --{role} FILE` where there is a network, with the same HF_HOME."
            ) from error
    return OriginalWeights(name, role, folder, None, file, layout, tensors)


def _read(file: Path) -> Tensors:
    with file.open("rb") as opened:  # outside the `try`, as a file that may not be read is not a damaged one
        if opened.read(1) == pickle.PROTO:
            raise ValueError(OLD_FORMAT)
    try:
        # Training scripts store their arguments beside the weights. A Namespace only holds values.
        with torch.serialization.safe_globals([Namespace]), warnings.catch_warnings(action="ignore"):
            content = torch.load(str(file), map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # damage can raise nearly any kind
        damaged = "it is cut short or damaged, or is no PyTorch checkpoint, so download it again"
        raise ValueError(why_unsafe(error) or damaged) from error
    if isinstance(content, dict):
        content = content.get("model", content)
    entries = content.items() if isinstance(content, dict) else []
    return {str(name).removeprefix("module."): one for name, one in entries if isinstance(one, torch.Tensor)}


def _recognise(tensors: Tensors, role: str) -> Layout:
    layout = next((layout for layout in _LAYOUTS if layout.marker in tensors), None)
    if layout is None:
        if _SAM2_MARKER in tensors:
            raise ValueError("it is an original SAM 2 checkpoint, and SAM 2 is read in transformers' format only")
        raise ValueError(f"it is not an original checkpoint of {' or '.join(one.title for one in _LAYOUTS)}")
    if layout.role != role:
        raise ValueError(f"it holds {layout.title}, which goes with --{layout.role}")
    return layout
