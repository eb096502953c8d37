"""Traces are stored after the model, so a run can be finished and yet lack them."""

from pathlib import Path

from ...configs.settings import MachineSettings
from ...pipeline.cached_split import CachedSplit
from ..checkpoint import load_model
from ..inference import SplitDetections, detect
from ..traces import StoredTraces
from ..tracing import Recorder


def restore_traces(run: Path, images: CachedSplit, found: SplitDetections, machine: MachineSettings) -> None:
    """Evaluates the model again, unless there are traces of every mode that it has detections in."""
    stored, keys = StoredTraces(run), images.keys[images.readable].astype(str).tolist()
    if not all(stored.cover(mode, keys) for mode, detections in vars(found).items() if detections):
        recorder = Recorder(images)
        detect(load_model(run), images, machine, recorder=recorder)
        recorder.store(run)
