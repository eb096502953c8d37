"""The one image loader: RGB, upright and fully decoded."""

import os
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from ...configs.errors import ImageError
from .limits import MAX_IMAGE_BYTES, MAX_PIXELS, MEBIBYTE

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".mpo",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".gif",
    ".pgm",
    ".ppm",
)

# Pillow goes by content, and would hand an EPS file named photo.jpg to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

AnyPath = str | os.PathLike[str]


class Header(NamedTuple):
    size: tuple[int, int]  # width and height, upright
    orientation: int  # EXIF's 1 to 8; from 5 on, the stored sides are swapped


def load_image(path: AnyPath) -> Image.Image:
    """The picture as a viewer shows it, in RGB. Raises ImageError, naming the file and the cause."""
    with open_image(path) as image:
        return upright_rgb(image)


def upright_rgb(image: Image.Image) -> Image.Image:
    turn = None if image.format == "TIFF" else _TO_UPRIGHT.get(_orientation(image))  # Pillow turns TIFFs itself
    image.load()
    rgb = _to_rgb(image)
    rgb.info.clear()  # so that nothing downstream turns it again
    return rgb if turn is None else rgb.transpose(turn)


def read_header(path: AnyPath) -> Header:
    """The size that `load_image` will give, without decoding any pixel."""
    with open_image(path) as image:
        orientation = _orientation(image)
        swapped = orientation >= 5 and image.format != "TIFF"
        return Header((image.height, image.width) if swapped else image.size, orientation)


def upright_boxes(boxes: NDArray[np.float64], header: Header) -> NDArray[np.float64]:
    """[N, 4] xyxy on the stored pixels of an image with swapped sides -> [N, 4] xyxy on the upright image."""
    (width, height), turned = header.size, boxes[:, [1, 0, 3, 2]]
    if header.orientation in (6, 7):
        turned[:, [0, 2]] = width - turned[:, [2, 0]]
    if header.orientation in (7, 8):
        turned[:, [1, 3]] = height - turned[:, [3, 1]]
    return turned


@contextmanager
def open_image(path: AnyPath) -> Iterator[Image.Image]:
    """The undecoded image, within the limits. Whatever goes wrong inside the block becomes an ImageError."""
    too_large = f"has more than the limit of {MAX_PIXELS:,} pixels; cut it into tiles"
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each of 100,000 images is slow
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not a regular file")
        if status.st_size > MAX_IMAGE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_IMAGE_BYTES // MEBIBYTE} MiB")
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=_FORMATS)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except FileNotFoundError as error:
        raise ImageError(f"{path}: is missing; restore it, or take it out of the labels") from error
    except UnidentifiedImageError as error:
        raise ImageError(f"{path}: is not a readable image ({', '.join(_FORMATS)}); replace or remove it") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"{path}: {too_large}") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise ImageError(f"{path}: cannot be decoded ({error}); replace or remove it") from error


def _orientation(image: Image.Image) -> int:
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return 1  # spares building an empty EXIF table for each of 100,000 images
    try:
        # The base method reads the header alone, whereas PNG's own would decode the whole image.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError, OSError:
        return 1  # viewers too show the pixels as stored if the EXIF block is damaged
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values lie outside 0 to {white}, so convert it to 8 or 16 bits")
        image = Image.fromarray((values * 255 + 0.5 if image.mode == "F" else values >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
