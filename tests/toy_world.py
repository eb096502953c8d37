"""A dataset of red and blue rectangles, priors made from its pixels, and a network small enough to learn it."""

import json

import cv2
import numpy as np
from PIL import Image

from damm.cache import Polygons, PriorCache, Priors, Proposals, Variant, content_key
from damm.cache.store import CacheWriter, holding
from damm.cache.variants import Source
from damm.configs.loading import load_settings

CLASSES = ("red", "blue")
COLOURS = ((220, 30, 30), (30, 30, 220))
EMBEDDING_WIDTH = 8
TINY = {
    "backbone.name": "test_resnet",
    "backbone.pretrained": False,
    "backbone.frozen_stride": 0,
    "encoder.width": 32,
    "encoder.feedforward": 32,
    "decoder.width": 32,
    "decoder.heads": 2,
    "decoder.feedforward": 64,
    "queries.selected": 12,
    "queries.priors": 100,
    "queries.learned": 2,
    "queries.polygon_points": 8,
    "train.steps": 4,
    "train.denoising": 4,
    "train.validations": 2,
    "machine.device": "cpu",
    "machine.precision": "float32",
    "machine.workers": 0,
    "machine.prior_threads": 2,
}


def tiny_settings(**changes):
    """`tiny_settings(train__steps=9)` changes `train.steps`."""
    return load_settings("small", overrides=TINY | {key.replace("__", "."): value for key, value in changes.items()})


def tiny_options(**changes):
    values = TINY | {key.replace("__", "."): value for key, value in changes.items()}
    return [part for key, value in values.items() for part in ("--set", f"{key}={value}")]


def draw_image(random, size=(128, 96)):
    """Pixels, and (class, xywh) for up to one rectangle in each quarter."""
    pixels = random.integers(100, 130, (size[1], size[0], 3), dtype=np.uint8)
    cell, objects = np.array(size) // 2, []
    for quarter in random.permutation(4)[: random.integers(1, 5)]:
        sides = random.integers(cell // 3, cell - 6)
        (x, y), (width, height) = cell * divmod(quarter, 2) + random.integers(2, cell - sides - 2), sides
        class_id = int(random.integers(2))
        pixels[y : y + height, x : x + width] = COLOURS[class_id]
        objects.append((class_id, [int(x), int(y), int(width), int(height)]))
    return Image.fromarray(pixels), objects


def write_dataset(root, train=4, val=3):
    random = np.random.default_rng(0)
    (root / "annotations").mkdir(parents=True)
    for split, count in (("train", train), ("val", val)):
        (root / split).mkdir()
        images, annotations = [], []
        for number in range(1, count + 1):
            image, objects = draw_image(random)
            image.save(root / split / f"{number}.png")
            images.append({"id": number, "file_name": f"{number}.png", "width": image.width, "height": image.height})
            for class_id, bbox in objects:
                ids = {"id": len(annotations) + 1, "image_id": number, "category_id": (7, 90)[class_id]}
                annotations.append(ids | {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0})
        categories = [{"id": 7, "name": "red"}, {"id": 90, "name": "blue"}]
        content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
    return root


def colour_priors(image, jitter=0.0, false_priors=0):
    """What a proposer of middling skill would find."""
    pixels = np.asarray(image)
    random = np.random.default_rng(int(pixels.sum()))
    rings, class_ids = [], []
    for class_id, colour in enumerate(COLOURS):
        for x, y, width, height, _ in cv2.connectedComponentsWithStats((pixels == colour).all(2).view(np.uint8))[2][1:]:
            rings.append([np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]], np.float32)])
            class_ids.append(class_id)
    boxes = np.array([ring[0][[0, 2]].flatten() for ring in rings]).reshape(-1, 4)
    corners = random.uniform(0, 60, (false_priors, 2))
    boxes = np.concatenate([boxes + random.uniform(-jitter, jitter, boxes.shape), np.hstack([corners, corners + 20])])
    boxes = boxes.clip(0, image.size * 2).astype(np.float32)
    rings, class_ids = rings + [[]] * false_priors, class_ids + [0] * false_priors
    scores = (np.eye(2)[class_ids] * random.uniform(0.2, 0.99, (len(boxes), 1))).astype(np.float32)
    embeddings = random.normal(size=(len(boxes), EMBEDDING_WIDTH)).astype(np.float16)
    return Priors(Proposals(boxes, scores, embeddings), Polygons.from_rings(rings, [0.9] * len(boxes), boxes))


def variant(name="a", classes=CLASSES, **changes):
    settings = tiny_settings(proposer__model=f"colours-{name}", **changes)
    parts = {part: getattr(settings, part) for part in ("proposer", "tiling", "segmenter", "polygons")}
    parts |= dict.fromkeys(("proposer_source", "segmenter_source"), Source(digest=name, commit=name, revision=1))
    return Variant(id=name * 16, proposals_id=name * 16, classes=classes, phrases=classes, **parts)


def store(folder, records, kind=None, save_seconds=60):
    kind = kind or variant()
    with holding(folder, kind), CacheWriter(PriorCache(folder, kind), {"device": "cpu"}, save_seconds) as writer:
        for key, priors in records.items():
            writer.add({key: priors})
    return PriorCache(folder, kind)


def fill_cache(folder, root, name="a"):
    paths = sorted(root.rglob("*.png"))
    records = {content_key(path): colour_priors(Image.open(path), jitter=4, false_priors=2) for path in paths}
    return store(folder, records, variant(name))


def assert_same_priors(first, second):
    for part in ("proposals", "polygons"):
        for name, values in vars(getattr(first, part)).items():
            np.testing.assert_array_equal(values, getattr(getattr(second, part), name), strict=True)
