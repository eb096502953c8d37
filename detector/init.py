"""Starting from a trained detector, ours or an RT-DETR, whose classes and priors may differ."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import torch
from pydantic import ValidationError
from torch import Tensor

from ..cache import Variant
from ..configs.errors import ModelError, SettingsError
from ..configs.settings import BackboneSettings, EncoderSettings, ModelSettings, Settings
from ..configs.spelling import find_class
from ..pipeline.weights import find_weights
from . import rt_detr
from .checkpoint import ModelCard, read_checkpoint
from .model.network import Network

# The settings that trained weights depend on. The others are switches, whose parts can be added or left out.
_SHAPE = {
    "backbone": {"name", "first_shortcut"},
    "encoder": set(EncoderSettings.model_fields),
    "queries": {"min_selected", "skip_border", "learned", "polygon_points"},
    "decoder": {"width", "layers", "heads", "feedforward", "attention", "points", "shared_heads"}
    | {"prior_box_head", "box_update", "iterative_boxes"},
}


@dataclass(frozen=True)
class Loaded:
    """Names of the network's tensors and of its classes."""

    loaded: list[str]
    rebuilt: list[str]
    kept_classes: list[str]
    new_classes: list[str]

    def describe(self) -> str:
        lines = {
            "loaded": _parts(self.loaded, self.rebuilt),
            "rebuilt": _parts(self.rebuilt, self.loaded),
            "classes kept": self.kept_classes,
            "classes rebuilt": self.new_classes,
        }
        return "\n".join(f"  {title}: {', '.join(names) or 'none'}" for title, names in lines.items())


@dataclass(frozen=True)
class Init:
    name: str
    settings: ModelSettings
    classes: tuple[str, ...]
    priors: Variant | None
    read_tensors: Callable[[Iterable[str]], dict[str, Tensor]]  # given the names that are wanted

    @classmethod
    def open(cls, name: str) -> Self:
        """A run's folder or checkpoint file, or the hub name or folder of an RT-DETR."""
        path = Path(name).expanduser()
        if path.is_file() or (path.is_dir() and not (path / "config.json").exists()):
            card, tensors = read_checkpoint(path)
            return cls(name, card.settings, card.classes, card.priors, lambda _: tensors)
        weights = find_weights(name, "init")
        return cls(name, *rt_detr.describe(weights), None, partial(rt_detr.read_tensors, weights))

    def shape(self, settings: Settings, priors: Variant | None) -> Settings:
        """`settings` with this detector's shape in place of their preset's. What the user stated stands."""
        sections, theirs = settings.model_dump(), self.settings.model_dump(include=_SHAPE)
        theirs["decoder"]["prior_box_head"] |= not self._knows(priors)
        for section, values in theirs.items():
            sections[section] |= {key: one for key, one in values.items() if f"{section}.{key}" not in settings.stated}
        try:
            return Settings.model_validate(sections)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise SettingsError(
                f"With the shape of {self.name}, {reason}. Change that with --set, or give `--init none`."
            ) from None

    def has_backbone(self, settings: ModelSettings) -> bool:
        """A backbone that the user chose, by name or by file, starts from its own weights."""
        return settings.backbone.name == self.settings.backbone.name and settings.backbone.weights is None

    @torch.no_grad()
    def start(self, card: ModelCard) -> tuple[Network, Loaded]:
        """A network with every tensor that fits. What is added to a trained layer starts without effect."""
        has_backbone, knows_priors = self.has_backbone(card.settings), self._knows(card.priors)
        network = card.build_network(pretrained=not has_backbone)
        ours, loaded = network.state_dict(), []
        theirs = self.read_tensors(ours)
        sources = [find_class(name, self.classes) for name in card.classes]
        for name, tensor in ours.items():
            applies = has_backbone if name.startswith("backbone.") else knows_priors or "prior_" not in name
            if applies and name in theirs and _copy(name, theirs[name], tensor, sources, len(self.classes)):
                loaded.append(name)
            elif name.endswith("overlap_slopes") and name.replace("overlap_slopes", "self_norm.weight") in theirs:
                tensor.zero_()
        if not any(ours[name].ndim > 1 for name in loaded):
            raise ModelError(f"No layer of {self.name} fits these settings. Change fewer, or give `--init none`.")
        rebuilt = [name for name in ours if name not in loaded and not name.endswith("num_batches_tracked")]
        kept = [name for name, source in zip(card.classes, sources, strict=True) if source is not None]
        return network, Loaded(loaded, rebuilt, kept, [name for name in card.classes if name not in kept])

    def _knows(self, priors: Variant | None) -> bool:
        """Another proposer's embeddings and scores may fit our shapes, and would mean something else."""
        if self.priors is None or priors is None:
            return False
        return self.priors.proposer_source.digest == priors.proposer_source.digest


def starting_backbone(settings: Settings, priors: Variant | None = None) -> BackboneSettings:
    """A new run's backbone. It needs no weights of its own if `train.init` brings them."""
    if settings.train.init is None:
        return settings.backbone
    init = Init.open(settings.train.init)
    settings = init.shape(settings, priors)
    return settings.backbone.untrained() if init.has_backbone(settings) else settings.backbone


def _copy(name: str, source: Tensor, target: Tensor, classes: Sequence[int | None], count: int) -> bool:
    """Copies a tensor that fits. `classes` holds each of our classes' index among the source's `count`, or None."""
    if "prior_queries.scores.weight" in name:  # a column for each score, for each logit, and for the best logit
        source, target = source.T, target.T
        rows = [*classes, *(None if index is None else count + index for index in classes), 2 * count]
    elif "prior_correction" in name:  # the gain and the shift come first
        rows = [0, 1, *(None if index is None else 2 + index for index in classes)]
    elif re.search(r"\.(classes|class_head|class_embedding)\.", name):
        rows = classes
    elif source.shape == target.shape:
        target.copy_(source)
        return True
    else:
        return False
    if source.shape[1:] != target.shape[1:]:
        return False
    for row, index in enumerate(rows):
        if index is not None:
            target[row] = source[index]
    return True


def _parts(names: list[str], others: list[str]) -> list[str]:
    """The largest modules that hold some of `names` and none of `others`. Alike layers go under a star."""

    def prefixes(name: str) -> list[str]:
        steps = name.split(".")
        return [".".join(steps[:end]) for end in range(1, len(steps) + 1)]

    mixed = {prefix for name in others for prefix in prefixes(name)}
    parts = dict.fromkeys(next(prefix for prefix in prefixes(name) if prefix not in mixed) for name in names)
    alike: dict[str, list[str]] = {}
    for part in parts:
        alike.setdefault(re.sub(r"\.\d+\.", ".*.", part), []).append(part)
    return [starred if len(group) > 1 else group[0] for starred, group in alike.items()]
