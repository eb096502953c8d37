"""How a maker's checkpoint is laid out, and what transformers calls its parts."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

Tensors = Mapping[str, Tensor]
Renames = Mapping[str, Sequence[tuple[str, str]]]


@dataclass(frozen=True)
class Layout:
    title: str
    role: str
    model_type: str  # transformers' name for the family
    model_class: str
    marker: str  # a tensor that tells this family from others
    # For the names that start with each pattern, substitutions to make in order. `{a,b,c}` splits a tensor in three.
    renames: Renames
    config: Callable[[Tensors], Any]  # from the tensors' shapes
    processor: Callable[[Tensors, Path], Any]  # given the tokenizer's folder
    unused: str = ""  # a pattern for the tensors that no result of the makers' own code depends on
    tokenizer: str | None = None  # on the hub

    def convert(self, tensors: Tensors) -> dict[str, Tensor]:
        """A name that no rule knows is passed on, for the loader to refuse."""
        converted = {}
        for name, tensor in tensors.items():
            if re.fullmatch(self.unused, name):
                continue
            for old, new in next((rules for start, rules in self.renames.items() if re.match(start, name)), []):
                name = re.sub(old, new, name, count=1)
            if fused := re.fullmatch(r"(.*)\{(.*)\}(.*)", name):
                start, parts, end = fused.groups()
                names = [start + part + end for part in parts.split(",")]
                converted |= zip(names, tensor.chunk(len(names)), strict=True)
            else:
                converted[name] = tensor
        return converted


def count(tensors: Tensors, modules: str) -> int:
    """The length of the module list with this name."""
    return len({name[len(modules) :].split(".")[1] for name in tensors if name.startswith(f"{modules}.")})
