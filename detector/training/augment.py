"""Random training canvases. Each is a pure function of the seed and its number, so a resumed run sees the same."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...configs.settings import AugmentSettings, Settings
from ...pipeline.cached_split import CachedSplit
from ...pipeline.datasets import Kind, Labels
from ..inputs.batches import Batch, collate
from ..inputs.scenes import Scene, Shot, compose, pick
from ..inputs.views import View

_LUMA = np.array([0.299, 0.587, 0.114])


class TrainingBatches:
    """A step's canvases. Each of several ranks makes its own `share`: a rank and their number."""

    def __init__(
        self,
        images: CachedSplit,
        settings: Settings,
        canvas: tuple[int, int],
        steps: int,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self._images, self._settings, self._canvas, self._steps, self._share = images, settings, canvas, steps, share
        self._usable = np.flatnonzero(images.readable)
        self._epoch, self._order = -1, self._usable

    def __call__(self, step: int) -> Batch:
        train, (rank, ranks) = self._settings.train, self._share
        numbers = range(step * train.canvases, (step + 1) * train.canvases)[rank::ranks]
        with_mosaics = step < self._settings.augment.mosaic_until * self._steps
        seeds = [int(np.random.SeedSequence([train.seed, 2, number]).generate_state(1)[0]) for number in numbers]
        return collate([self.scene(number, with_mosaics) for number in numbers], seeds)

    def scene(self, number: int, with_mosaics: bool) -> Scene:
        augment = self._settings.augment
        random = np.random.default_rng([self._settings.train.seed, 0, number])
        indices, cells = [self._image_at(number)], [np.array([0, 0, *self._canvas])]
        if with_mosaics and random.random() < augment.mosaic:
            indices += random.choice(self._usable, 3).tolist()
            cells = _quarters(self._canvas, random)
        shots = []
        for index, cell in zip(indices, cells, strict=True):
            sample = self._images.split[index]
            image = sample.load()
            focus = _random_object(sample.labels, random) if len(cells) > 1 else None
            view = random_view(image.size, self._canvas, cell, focus, augment, random)
            shots.append(Shot(image, self._images.priors(index), sample.labels, view))
        scene = compose(shots, self._canvas, self._settings.queries)
        priors = pick(scene.priors, slice(0)) if random.random() < augment.prior_dropout else scene.priors
        return Scene(_jitter_colours(scene.image, augment.colour, random), priors, scene.labels)

    def _image_at(self, number: int) -> int:
        epoch, place = divmod(number, len(self._usable))
        if epoch != self._epoch:
            random = np.random.default_rng([self._settings.train.seed, 1, epoch])
            self._epoch, self._order = epoch, random.permutation(self._usable)
        return int(self._order[place])


def random_view(
    image_size: tuple[int, int],
    canvas: tuple[int, int],
    cell: NDArray[np.int64],
    focus: NDArray[np.float64] | None,
    settings: AugmentSettings,
    random: np.random.Generator,
) -> View:
    """The image zoomed, perhaps mirrored, and slid within an xyxy `cell`, with the point `focus` in sight."""
    least, most = np.log(settings.zoom)
    scale = np.divide(canvas, image_size) * np.exp(random.uniform(least, most))
    extent, room = scale * image_size, cell[2:] - cell[:2]
    mirrored = random.random() < settings.flip
    # The image covers as much of the cell as it can.
    lowest, highest = np.minimum(room - extent, 0), np.maximum(room - extent, 0)
    if focus is None:
        corner = random.uniform(lowest, highest)
    else:
        spot = np.where([mirrored, False], extent - focus * scale, focus * scale)
        corner = (room * random.uniform(0.2, 0.8, 2) - spot).clip(lowest, highest)
    corner = corner + cell[:2]
    window = np.concatenate([np.ceil(corner - 1e-6), np.floor(corner + extent + 1e-6)]).astype(np.int64)
    window = window.clip(np.tile(cell[:2], 2), np.tile(cell[2:], 2))
    if mirrored:
        return View(scale * (-1, 1), corner + extent * (1, 0), window)
    return View(scale, corner, window)


def _quarters(canvas: tuple[int, int], random: np.random.Generator) -> list[NDArray[np.int64]]:
    x, y = (random.uniform(0.35, 0.65, 2) * canvas).astype(int)
    across, down = ((0, x), (x, canvas[0])), ((0, y), (y, canvas[1]))
    return [np.array([left, top, right, bottom]) for left, right in across for top, bottom in down]


def _random_object(labels: Labels, random: np.random.Generator) -> NDArray[np.float64] | None:
    """[2] the centre of an object of a random class, which gives rare classes more than their share."""
    objects = labels[labels.kinds == Kind.OBJECT]
    if not len(objects):
        return None
    of_class = objects[objects.class_ids == random.choice(np.unique(objects.class_ids))]
    return random.choice(of_class.boxes).reshape(2, 2).mean(0)


def _jitter_colours(image: Image.Image, strength: float, random: np.random.Generator) -> Image.Image:
    if not strength:
        return image
    return recolour(image, *random.uniform(1 - strength, 1 + strength, 3))


def recolour(image: Image.Image, brightness: float, contrast: float, saturation: float) -> Image.Image:
    """Pillow's three enhancements as one affine map, which takes one pass."""
    pixels = np.asarray(image)
    mixing = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    shift = brightness * (1 - contrast) * _LUMA @ cv2.mean(pixels)[:3]
    return Image.fromarray(cv2.transform(pixels, np.column_stack([mixing, np.full(3, shift)])))
