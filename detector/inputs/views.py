"""Where an image lands on the canvas. Pixels, boxes and polygons all follow the same view."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image


@dataclass(frozen=True)
class View:
    scale: NDArray[np.float64]  # [2] canvas pixels per image pixel; a negative x mirrors
    shift: NDArray[np.float64]  # [2]
    window: NDArray[np.int64]  # [4] xyxy, the canvas pixels that show the image

    @classmethod
    def whole(cls, image_size: tuple[int, int], canvas: tuple[int, int]) -> Self:
        return cls(np.divide(canvas, image_size), np.zeros(2), np.array([0, 0, *canvas]))

    def points(self, points: NDArray[np.floating]) -> NDArray[np.float64]:
        """[..., 2] image pixels -> canvas pixels."""
        return self.scale * points + self.shift

    def boxes(self, xyxy: NDArray[np.floating]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """[N, 4] image boxes -> [N, 4] canvas boxes cut to the window, and [N] the share of each that shows."""
        corners = np.sort(self.points(xyxy.reshape(-1, 2, 2)), axis=1)
        cut = corners.clip(self.window[:2], self.window[2:])
        whole_area, cut_area = (np.diff(one, axis=1)[:, 0].prod(1) for one in (corners, cut))
        return cut.reshape(-1, 4), cut_area / np.maximum(whole_area, 1e-12)

    def paint(self, image: Image.Image, canvas: Image.Image) -> None:
        left, top, right, bottom = self.window.tolist()
        if right <= left or bottom <= top:
            return
        source = np.sort((self.window.reshape(2, 2) - self.shift) / self.scale, axis=0).clip(0, image.size)
        patch = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, tuple(source.flatten().tolist()))
        canvas.paste(patch.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.scale[0] < 0 else patch, (left, top))
