"""Using a trained detector on images and videos."""

from .detector import Detector
from .results import Prediction
from .run import PredictionSummary, predict

__all__ = ["Detector", "Prediction", "PredictionSummary", "predict"]
