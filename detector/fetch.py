"""Downloading every pretrained weight that some settings need, so that each stage then works offline."""

from dataclasses import dataclass
from pathlib import Path

from ..configs.errors import ModelError, first_line
from ..configs.settings import NO_SEGMENTER, BackboneSettings, Settings
from ..pipeline.weights import Weights, find_weights
from ..pipeline.weights.backbones import backbone_file
from ..pipeline.weights.original import OriginalWeights
from .init import starting_backbone
from .model.backbone import Backbone


@dataclass(frozen=True)
class Fetched:
    role: str  # proposer, segmenter, tokenizer, init or backbone
    name: str
    path: Path | None  # None where timm keeps the file for itself


def fetch(*settings: Settings) -> list[Fetched]:
    """Brings each hub model of these settings up to date, once. Local folders and checkpoints stay as they are."""
    models = dict.fromkeys(model for one in settings for model in _models(one))
    fetched = [part for role, name in models for part in _parts(find_weights(name, role, update=True))]
    backbones = {(one.name, one.weights): one for one in map(starting_backbone, settings) if one.pretrained}
    return fetched + [_fetch_backbone(backbone) for backbone in backbones.values()]


def _models(settings: Settings) -> list[tuple[str, str]]:
    """Each role in use, with its model's name."""
    names = {"proposer": settings.proposer.model, "segmenter": settings.segmenter.model}
    names = {
        role: name for role, name in names.items() if settings.queries.use_priors or f"{role}.model" in settings.stated
    }
    if (init := settings.train.init) and not Path(init).expanduser().exists():
        names["init"] = init
    return [(role, name) for role, name in names.items() if name != NO_SEGMENTER]


def _parts(weights: Weights) -> list[Fetched]:
    if not isinstance(weights, OriginalWeights):
        return [Fetched(weights.role, weights.name, weights.folder)]
    tokenizers = [Fetched("tokenizer", weights.layout.tokenizer, weights.folder)] if weights.layout.tokenizer else []
    return [Fetched(weights.role, weights.name, weights.file), *tokenizers]


def _fetch_backbone(settings: BackboneSettings) -> Fetched:
    Backbone(settings)  # refuses a name that training would refuse, and downloads from wherever timm has it
    try:
        file = backbone_file(settings, update=True)
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise ModelError(f"Cannot update the backbone {settings.name} ({first_line(error)}). Try again.") from error
    return Fetched("backbone", settings.name, Path(file) if file else None)
