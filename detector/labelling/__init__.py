"""The priors as labels, to correct in a labelling tool or to train on. Needs no torch."""

from .choosing import label_with_priors, teaches_itself, without_prior_inputs
from .writing import LABEL_FORMATS, LabelSummary, write_labels

__all__ = [
    "LABEL_FORMATS",
    "LabelSummary",
    "label_with_priors",
    "teaches_itself",
    "without_prior_inputs",
    "write_labels",
]
