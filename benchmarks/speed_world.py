"""What the contenders of speed.py share: one RT-DETR with random weights, and made-up images, labels and priors."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from random_rt_detr import save_rt_detr
from toy_world import store, variant

from damm.cache import Polygons, PriorCache, Priors, Proposals, content_key
from damm.configs.settings import MachineSettings
from damm.pipeline.datasets import Dataset, open_dataset
from damm.pipeline.hardware import Hardware, find_hardware

CLASSES = tuple("abcdefghij")
CROWDS = {"sparse": (10, 50), "crowded": (100, 250)}  # objects and priors in an image, as in streets and from drones
IMAGES = 16
THRESHOLD = 0.5

Call = Callable[[], object]
Contender = Callable[[str, str], Call]  # given a crowd, and `model` or `files`, what to time


@dataclass(frozen=True)
class Case:
    folder: Path
    backbone: str
    size: tuple[int, int]
    batch: int
    device: str
    compile: bool
    assignments: tuple[str, ...] = ()  # for our side, as `--set` takes them

    @property
    def hardware(self) -> Hardware:
        return find_hardware(MachineSettings(device=self.device))

    @property
    def weights(self) -> Path:
        return self.folder / self.backbone

    def root(self, crowd: str) -> Path:
        return self.folder / f"{crowd}-{self.size[0]}x{self.size[1]}"

    def dataset(self, crowd: str) -> Dataset:
        return open_dataset(self.root(crowd) / "data")

    def cache(self, crowd: str) -> PriorCache:
        return PriorCache(self.root(crowd) / "cache")

    def files(self, crowd: str) -> list[str]:
        return np.resize(self.dataset(crowd).split("train").paths, self.batch).tolist()

    def write(self) -> None:
        if not self.weights.exists():
            save_rt_detr(self.weights, self.backbone, classes=CLASSES)
        for crowd, counts in CROWDS.items():
            if not self.root(crowd).exists():
                _write_images(self.root(crowd), self.size, *counts)


def _write_images(root: Path, size: tuple[int, int], objects: int, priors: int) -> None:
    random, records = np.random.default_rng(0), {}
    (root / "data" / "annotations").mkdir(parents=True)
    for split, count in (("train", IMAGES), ("val", 1)):
        (root / "data" / split).mkdir()
        images, annotations = [], []
        for number in range(1, count + 1):
            path = root / "data" / split / f"{number}.jpg"
            # Blurred noise, which takes about as many bytes, and as long to decode, as a photograph.
            blocks = random.integers(256, size=(size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
            Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC).save(path, quality=90)
            images.append({"id": number, "file_name": path.name, "width": size[0], "height": size[1]})
            records[content_key(path)] = made = _priors(random, size, priors)
            for left, top, right, bottom in made.proposals.boxes[:objects].tolist():
                ids = {"id": len(annotations) + 1, "image_id": number, "category_id": len(annotations) % len(CLASSES)}
                annotations.append(ids | {"bbox": [left, top, right - left, bottom - top]})
        categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / "data" / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
    store(root / "cache", records, variant(classes=CLASSES))


def _priors(random: np.random.Generator, size: tuple[int, int], count: int) -> Priors:
    radii = np.exp(random.uniform(np.log(5), np.log(min(size) / 8), (count, 1))) * random.uniform(0.7, 1.3, (count, 2))
    centres = random.uniform(radii, size - radii)
    boxes = np.hstack([centres - radii, centres + radii]).astype(np.float32)
    turns = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    rings = centres[:, None] + radii[:, None] * np.stack([np.cos(turns), np.sin(turns)], 1)
    scores = (random.random((count, len(CLASSES))) ** 8).astype(np.float32)
    proposals = Proposals(boxes, scores, random.normal(size=(count, 256)).astype(np.float16))
    return Priors(proposals, Polygons.from_rings([[ring] for ring in rings], [0.9] * count, boxes))
