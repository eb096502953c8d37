"""The demo's dataset: collages of photographs that scikit-image ships, saved in COCO's format.

The astronaut is NASA's, in the public domain. The cameraman (Lav Varshney), the cat (Stefan van der Walt),
the coffee (Rachel Michetti) and the textures (CC0Textures) are CC0. The boxes are model-labelled.
"""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from skimage import data

from ..cache.files import write_whole

# DETR knows no helmets, which shows the detector learning what its priors miss.
CLASSES = ("person", "cat", "cup", "spoon", "helmet")
_PHOTOGRAPHS = {
    "astronaut": {"person": (21, 15, 365, 512), "helmet": (281, 344, 512, 512)},
    "camera": {"person": (0, 63, 332, 512)},
    "chelsea": {"cat": (0, 0, 402, 300)},
    "coffee": {"cup": (172, 18, 410, 308), "spoon": (326, 67, 424, 326)},
}
_TEXTURES = ("brick", "grass", "gravel")
_IMAGES = {"train": 28, "val": 8}
_CELL = np.array([208, 160])  # a collage is two cells by two, with a photograph in two to four of them


def write_sample(folder: Path) -> Path:
    """The same files every time, so that a second demo finds its cache and its run."""
    random = np.random.default_rng(0)
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(CLASSES)]
    for split, count in _IMAGES.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id in range(1, count + 1):
            collage, objects = _collage(random)
            name, buffer = f"{image_id:02}.png", io.BytesIO()
            collage.save(buffer, "PNG")
            write_whole(folder / split / name, buffer.getvalue())
            images.append({"id": image_id, "file_name": name, "width": collage.width, "height": collage.height})
            for class_name, bbox in objects:
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": CLASSES.index(class_name) + 1}
                annotations.append(ids | {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0})
        labels = {"info": {"description": "model-labelled"}, "images": images, "annotations": annotations}
        write_whole(folder / split / "_annotations.coco.json", json.dumps(labels | {"categories": categories}))
    return folder


def _collage(random: np.random.Generator) -> tuple[Image.Image, list[tuple[str, list[float]]]]:
    """An image, and each object's class and xywh box."""
    texture = _shipped(random.choice(_TEXTURES)).convert("L").resize((2 * _CELL).tolist())
    dark, light = (tuple(random.integers(low, low + 70, 3).tolist()) for low in (40, 130))
    collage = ImageOps.colorize(texture, dark, light)
    objects = []
    for cell, name in zip(
        random.permutation(4)[: random.integers(2, 5)], random.permutation(list(_PHOTOGRAPHS)), strict=False
    ):
        photograph = _shipped(name)
        size = (np.array(photograph.size) * min(_CELL / photograph.size) * random.uniform(0.65, 1)).astype(int)
        corner = _CELL * divmod(cell, 2) + random.integers(0, _CELL - size + 1)
        mirrored = random.random() < 0.5
        patch = photograph.resize(tuple(size.tolist()))
        collage.paste(ImageOps.mirror(patch) if mirrored else patch, tuple(corner.tolist()))
        for class_name, (left, top, right, bottom) in _PHOTOGRAPHS[name].items():
            box = np.array([[photograph.width - right if mirrored else left, top], [right - left, bottom - top]])
            box = box * size / photograph.size + [corner, (0, 0)]
            objects.append((class_name, box.round(1).flatten().tolist()))
    return collage, objects


def _shipped(name: str) -> Image.Image:
    return Image.fromarray(getattr(data, name)()).convert("RGB")
