"""Video files, frame by frame, or as image files under runs/ so that every sample of a dataset is a file."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache.files import write_whole
from ...configs.errors import DatasetError
from ..progress import ProgressBar
from .files import FileError
from .folders import OUTPUT_FOLDER
from .limits import MAX_PIXELS
from .problems import Problem, Trouble

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")

_JPEG_QUALITY = 95
_USUAL_RATE, _HIGHEST_RATE = 25, 1000  # frames a second
_LOST_SHARE = 0.05  # containers only estimate their length


class Video:
    """An open video file, whose frames come upright. It raises FileError."""

    def __init__(self, path: Path, capture: Any) -> None:
        import cv2

        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.path, self._capture, self.position = path, capture, 0
        self.size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        self.length = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)  # as the container states it
        self.rate = rate if 0 < (rate := capture.get(cv2.CAP_PROP_FPS)) <= _HIGHEST_RATE else _USUAL_RATE
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise FileError(path, f"has frames of more than the limit of {MAX_PIXELS:,} pixels; scale it down")

    def advance(self) -> bool:
        """Whether there was another frame. `position` counts them from 1."""
        has_frame = self._capture.grab()
        self.position += has_frame
        if not self.position:
            raise FileError(self.path, "has no frame that can be decoded; convert it to H.264 in MP4, or remove it")
        return has_frame

    def bgr(self) -> NDArray[np.uint8]:
        """[H, W, 3] the frame at `position`."""
        is_decoded, pixels = self._capture.retrieve()
        if not is_decoded:
            raise FileError(self.path, f"frame {self.position} cannot be decoded; convert the video again")
        return pixels

    def frames(self) -> Iterator[NDArray[np.uint8]]:
        """Each as [H, W, 3] RGB. A video that ends early raises after its last."""
        while self.advance():
            yield self.bgr()[..., ::-1]
        if loss := self.describe_loss(self.position):
            raise FileError(self.path, loss)

    def describe_loss(self, frames: int) -> str | None:
        if frames >= (1 - _LOST_SHARE) * self.length - 1:
            return None
        return f"ends after {frames:,} of its {self.length:,} frames; if it was cut short, copy it again"


@contextmanager
def read_video(path: Path) -> Iterator[Video]:
    # Imported here, as it is slow to load. OpenCV and FFmpeg would print their complaints beside our message.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    import cv2
    from cv2.utils import logging as opencv_log

    opencv_log.setLogLevel(opencv_log.LOG_LEVEL_ERROR)

    name = os.fsencode(path).decode(errors="replace")  # OpenCV crashes on a name that is not valid Unicode
    if not path.is_file() or not (capture := cv2.VideoCapture(name, cv2.CAP_FFMPEG)).isOpened():
        raise FileError(path, "is not a video that FFmpeg can read; convert it to H.264 in MP4, or remove it")
    try:
        yield Video(path, capture)
    finally:
        capture.release()


def extract_frames(path: Path, step: int, limit: int | None, problems: list[Problem]) -> dict[int, Path]:
    """Frames 1, 1 + step, ... of a video, upright and at most `limit` of them, each with its file."""
    with read_video(path) as video:
        import cv2

        folder = _frame_folder(path)
        length = _known_length(folder)
        last = length if limit is None else min(1 + (limit - 1) * step, length or 2**63)

        def file_of(frame: int) -> Path:
            return folder / f"{frame:06}.jpg"

        if last is None or not all(file_of(frame).exists() for frame in range(1, last + 1, step)):
            logger.info("Writing the frames of %s to %s (--frame-step %d)", path.name, folder, step)
            with ProgressBar(path.name, min(video.length, last or video.length)) as bar:
                while video.position != last and video.advance():
                    if (video.position - 1) % step == 0 and not file_of(video.position).exists():
                        _, jpeg = cv2.imencode(".jpg", video.bgr(), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
                        _publish(file_of(video.position), jpeg.tobytes())
                    bar.advance()
            if video.position != last:
                length = last = video.position
                _publish(folder / "length", str(length).encode())
    if length and (loss := video.describe_loss(length)):
        problems.append(Problem(Trouble.BROKEN_IMAGE, path, loss))
    return {frame: file_of(frame) for frame in range(1, (last or 0) + 1, step)}


def _frame_folder(video: Path) -> Path:
    """A folder for this version of this file, so that a replaced video never gets the old one's frames."""
    status = video.stat()
    version = hashlib.blake2b(repr((str(video.resolve()), status.st_size, status.st_mtime_ns)).encode(), digest_size=6)
    name = re.sub(r"[^\w-]", "_", video.stem)[:50]
    return OUTPUT_FOLDER.resolve() / "frames" / f"{name}-{version.hexdigest()}"


def _known_length(folder: Path) -> int | None:
    try:
        return int((folder / "length").read_text())
    except OSError, ValueError:
        return None


def _publish(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, data)
    except OSError as error:
        raise DatasetError(
            f"{path} cannot be written ({error.strerror}); run from a folder with room to write, or raise --frame-step"
        ) from error
