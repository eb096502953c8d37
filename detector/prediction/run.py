"""Streams files through a detector and into its outputs."""

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from ...configs.errors import DatasetError, ImageError, SettingsError
from ...pipeline.datasets import Split, load_image
from ...pipeline.datasets.folders import require_outside
from ...pipeline.datasets.videos import read_video
from ...pipeline.progress import ProgressBar, track
from .carrying import follow
from .costs import Costs
from .detector import Detector
from .outputs import KINDS, Outputs, writing
from .sources import Input, find_inputs, searched_folders

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictionSummary:
    out: Path
    images: int  # video frames included
    detections: int  # above the threshold
    failed: int  # files
    priors: dict[str, int]  # images, by where their priors came from
    seconds: dict[str, float]  # by stage

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"out": str(self.out)}


def predict(
    detector: Detector,
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Split,
    out: Path | str,
    *,
    save: Sequence[str] = ("coco", "drawn"),
    polygons: bool = False,
    refresh: int = 1,
    limit: int | None = None,
) -> PredictionSummary:
    """Writes the detections in images, folders, glob patterns, videos or a split. An unreadable file is named."""
    if refresh < 1:
        raise SettingsError(f"--refresh is {refresh}, but must be at least 1.")
    source = [source] if isinstance(source, str | os.PathLike) else source
    inputs, failures = find_inputs(source), []
    if "drawn" in save:
        require_outside(Path(out, KINDS["drawn"]), searched_folders(source))
    with writing(Path(out), save, detector, polygons) as outputs:
        _images(detector, [one for one in inputs if not one.is_video][:limit], outputs, failures)
        for video in (one for one in inputs if one.is_video):
            try:
                _video(detector, video, outputs, refresh, limit)
            except DatasetError as error:
                _note(error, failures)
    costs = detector.costs
    summary = PredictionSummary(
        Path(out), outputs.images, outputs.detections, len(failures), dict(+costs.priors), dict(costs.seconds)
    )
    costs.priors.clear()
    costs.seconds.clear()
    return summary


def _note(error: DatasetError, failures: list[str]) -> None:
    log.error("Failed: %s", error)
    failures.append(str(error))


def _images(detector: Detector, inputs: list[Input], outputs: Outputs, failures: list[str]) -> None:
    def load(some: list[Input]) -> dict[Input, Image.Image]:
        loaded = {}
        for one in some:
            try:
                loaded[one] = load_image(one.path)
            except ImageError as error:
                _note(error, failures)
        return loaded

    step = detector.images_at_once
    batches = (load(inputs[start : start + step]) for start in range(0, len(inputs), step))
    with ProgressBar("Images", len(inputs)) as bar:
        for loaded in _read_ahead(batches, detector.costs):
            images = list(loaded.values())
            found = detector.find(images, detector.priors(images, [one.path for one in loaded]))
            with detector.costs.timing("writing"):
                for parts in zip(loaded, images, found, strict=True):
                    outputs.add(*parts)
            bar.advance(steps=len(loaded))


def _video(detector: Detector, source: Input, outputs: Outputs, refresh: int, limit: int | None) -> None:
    with read_video(source.path) as video, outputs.video(source, video.size, video.rate):
        frames = _read_ahead(map(Image.fromarray, islice(video.frames(), limit)), detector.costs)
        with closing(frames):  # before the file is
            followed = track(
                follow(detector, frames, refresh), source.path.name, min(video.length, limit or video.length)
            )
            for number, (frame, found) in enumerate(followed, 1):
                with detector.costs.timing("writing"):
                    outputs.add(source.at(number), frame, found)


def _read_ahead[Item](items: Iterator[Item], costs: Costs) -> Generator[Item]:
    """The next is read while the last is worked on, so only waiting for it counts as a cost."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while True:
            with costs.timing("reading"):
                item = coming.result()
            if item is None:
                return
            coming = reader.submit(next, items, None)
            yield item
