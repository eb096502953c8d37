"""Writing an MP4 video, frame by frame."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ...configs.errors import DammError

log = logging.getLogger(__name__)

Recorder = Callable[[NDArray[np.uint8]], object]  # takes an [H, W, 3] RGB frame


@contextmanager
def filming(path: Path, size: tuple[int, int], rate: float) -> Iterator[Callable[[Image], object]]:
    """In H.264 with PyAV, which is optional because its encoder is under the GPL, or else in MPEG-4."""
    even = (size[0] + size[0] % 2, size[1] + size[1] % 2)  # colour is stored for pairs of pixels
    with (_h264 if find_spec("av") else _mpeg4)(path, even, rate) as record:
        yield lambda frame: record(np.asarray(frame.crop((0, 0, *even))))


@contextmanager
def _h264(path: Path, size: tuple[int, int], rate: float) -> Iterator[Recorder]:
    import av

    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        fraction = Fraction(rate).limit_denominator(1001)
        stream: Any = container.add_stream("libx264", fraction, options={"preset": "veryfast"})
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = size, "yuv420p"
        try:
            yield lambda pixels: container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        finally:
            container.mux(stream.encode())


@contextmanager
def _mpeg4(path: Path, size: tuple[int, int], rate: float) -> Iterator[Recorder]:
    log.info("%s is MPEG-4, which players open but browsers do not. For H.264, run `pip install av`.", path.name)
    writer = cv2.VideoWriter(str(path.resolve()), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
    if not writer.isOpened():
        raise DammError(f"OpenCV cannot write {path}. Run `pip install av`, or leave `drawn` out of --save.")
    try:
        yield lambda pixels: writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    finally:
        writer.release()
