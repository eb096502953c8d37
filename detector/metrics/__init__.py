"""Scores detections by each benchmark's own rules, and reads and writes results files. Needs no torch."""

from .detections import Detections
from .results.reading import read_results
from .results.writing import write_results, write_submission
from .scores import Scores
from .scoring import PROTOCOLS, protocol_name, score
from .thresholds import display_thresholds
from .verdicts import Verdicts, judge

__all__ = [
    "PROTOCOLS",
    "Detections",
    "Scores",
    "Verdicts",
    "display_thresholds",
    "judge",
    "protocol_name",
    "read_results",
    "score",
    "write_results",
    "write_submission",
]
