"""Datasets and caches for the viewer's tests, in which every label and prior is given."""

import json
from typing import NamedTuple

import numpy as np
from dataset_files import write_image, write_text
from toy_world import store, variant

from damm.cache import Polygons, Priors, Proposals, content_key
from damm.pipeline.datasets import open_dataset
from damm.viewer import Inspection


class Thing(NamedTuple):
    """A label or, with a score, a prior. Without a `ring`, a label has no mask and a prior is a fallback."""

    box: tuple  # xywh
    class_id: int = 0
    score: float | None = None
    ring: list | None = None
    quality: float = 0.9
    crowd: bool = False


def outline(box):
    x, y, width, height = box
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]


def priors_of(things, class_count=2):
    things = sorted((thing for thing in things if thing.score), key=lambda thing: -thing.score)
    boxes = np.array([np.array(outline(thing.box))[[0, 2]] for thing in things], np.float32).reshape(-1, 4)
    scores = np.array([np.eye(class_count)[thing.class_id] * thing.score for thing in things], np.float32)
    rings = [[np.array(thing.ring, np.float32)] if thing.ring else [] for thing in things]
    proposals = Proposals(boxes, scores.reshape(-1, class_count), np.zeros((len(things), 8), np.float16))
    return Priors(proposals, Polygons.from_rings(rings, [thing.quality for thing in things], boxes))


def inspection_of(folder, images, classes=("car", "bus"), uncached=(), **settings):
    """`images` maps `SPLIT/NAME` to its things. An image that is already in `folder/data` is kept."""
    root, files, records = folder / "data", {}, {}
    for number, (name, things) in enumerate(images.items()):
        if not (root / name).exists():
            write_image(root / name, number, format="PNG")
        file = files.setdefault(name.partition("/")[0], {"images": [], "annotations": []})
        file["images"].append({"id": number, "file_name": name})
        for label in (thing for thing in things if not thing.score):
            shape = {"bbox": label.box, "segmentation": label.ring and [np.ravel(label.ring).tolist()]}
            file["annotations"].append(
                {"image_id": number, "category_id": label.class_id, "iscrowd": label.crowd} | shape
            )
        if name not in uncached:
            records[content_key(root / name)] = priors_of(things, len(classes))
    for split, file in files.items():
        categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
        write_text(root / f"{split}.json", json.dumps(file | {"categories": categories}))
    cache = store(folder / "cache", records, variant(classes=classes, **settings))
    inspection = Inspection(open_dataset(root, masks=True), cache)
    inspection.read()
    return inspection


SMALL, MEDIUM, FAR = (10, 10, 20, 20), (60, 20, 40, 40), (150, 50, 40, 40)
HALF = (60, 20, 40, 20)

# At a score of 0.5: "a" has one hit, "b" two false priors and a poor mask, and "c" two missed objects.
STREET = {
    "train/a.png": [Thing(SMALL, ring=outline(SMALL)), Thing(SMALL, 0, 0.9, outline(SMALL))],
    "val/b.png": [
        Thing(MEDIUM, ring=outline(MEDIUM)),
        Thing(MEDIUM, 0, 0.8, outline(HALF), 0.5),
        Thing(MEDIUM, 0, 0.6, outline(MEDIUM)),
        Thing(FAR, 0, 0.7),
    ],
    "val/c.png": [
        Thing(SMALL),
        Thing(MEDIUM, 1),
        Thing(FAR, 0, crowd=True),
        Thing(SMALL, 0, 0.29, outline(SMALL)),
        Thing(MEDIUM, 0, 0.4, outline(MEDIUM)),
        Thing((155, 55, 10, 10), 0, 0.95, outline((155, 55, 10, 10))),
    ],
}
