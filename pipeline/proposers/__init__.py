"""Models that propose boxes, scores and appearance embeddings, behind one interface."""

from collections.abc import Mapping, Sequence

from ...configs.settings import ProposerSettings
from ..hardware import Hardware
from ..weights import Weights
from .base import Proposer

REVISION = 1  # raise it when a change here alters the proposals, so that old ones are not reused


def load_proposer(
    weights: Weights, phrases: Mapping[str, Sequence[str]], settings: ProposerSettings, hardware: Hardware
) -> Proposer:
    """`phrases` maps each class, in order, to the texts that stand for it."""
    # Imported here, as transformers takes seconds to load and a filled cache needs none of it.
    match weights.model_type:
        case "grounding-dino" | "mm-grounding-dino":
            from .grounding_dino import GroundingDinoProposer as Family
        case "owlvit" | "owlv2":
            from .owl import OwlProposer as Family
        case _:
            from .closed_set import ClosedSetProposer as Family
    return Family(weights, phrases, settings, hardware)
