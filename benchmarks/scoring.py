"""Times every protocol beside pycocotools on one synthetic set, by CPU time.

    python benchmarks/scoring.py [--images 5000] [--detections 300] [--objects 50] [--classes 10]

Exits with 1 unless our COCO figures equal pycocotools', come at least 4 times faster, and no other protocol takes
over twice as long as our COCO one.
"""

import argparse
import contextlib
import io
import sys
import time
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from damm.detector.metrics import PROTOCOLS, Detections, score
from damm.detector.metrics.pooled import box_areas, pool_split
from damm.pipeline.datasets.records import ANY_CLASS, Dataset, Kind, Labels, Split

IMAGE_SIZE = (1360, 765)
REGIONS_PER_IMAGE = 2
COCO_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
LEAST_SPEED_UP, MOST_SLOWDOWN, TOLERANCE = 4, 2, 1e-6


def random_boxes(rng: np.random.Generator, images: int, count: int, side: float) -> np.ndarray:
    """[images, count, 4] xyxy"""
    corners = rng.uniform(0, 0.9, (images, count, 2)) * IMAGE_SIZE
    sizes = side * rng.lognormal(0, 0.6, (images, count, 1)) * rng.uniform(0.7, 1.4, (images, count, 2))
    return np.concatenate([corners, corners + sizes], axis=2)


def synthetic_set(images: int, detections: int, objects: int, classes: int) -> tuple[Dataset, list[Detections]]:
    """Drone-like scenes with crowds and ignore regions. Half of the detections lie near an object."""
    rng = np.random.default_rng(0)
    boxes = np.hstack([random_boxes(rng, images, objects, 35), random_boxes(rng, images, REGIONS_PER_IMAGE, 100)])
    class_ids = rng.integers(classes, size=boxes.shape[:2])
    kinds = np.where(rng.random(class_ids.shape) < 0.02, Kind.CROWD, Kind.OBJECT).astype(np.uint8)
    class_ids[:, objects:], kinds[:, objects:] = ANY_CLASS, Kind.REGION
    flat = boxes.reshape(-1, 4)
    split = Split(
        "val",
        np.array([f"{index}.jpg" for index in range(images)]),
        np.arange(images),
        np.tile(IMAGE_SIZE, (images, 1)),
        np.arange(images + 1) * boxes.shape[1],
        Labels(flat, class_ids.ravel(), kinds.ravel(), box_areas(flat), np.full(len(flat), -1, np.int8)),
    )

    targets = np.arange(images)[:, None], rng.integers(objects, size=(images, detections))
    sizes = np.tile(boxes[targets][..., 2:] - boxes[targets][..., :2], 2)
    near = rng.random((images, detections)) < 0.5
    jittered = boxes[targets] + sizes * rng.normal(0, 0.08, sizes.shape)
    found = np.where(near[..., None], jittered, random_boxes(rng, images, detections, 35))
    found_classes = np.where(near, class_ids[targets], rng.integers(classes, size=near.shape))
    scores = rng.random(near.shape) * np.where(near, 1, 0.6)
    dataset = Dataset(Path(), "coco", tuple(map(str, range(classes))), tuple(range(classes)), {"val": split})
    return dataset, list(map(Detections, found, scores, found_classes, strict=True))


def xywh(boxes: np.ndarray) -> list[list[float]]:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()


def run_pycocotools(dataset: Dataset, detections: list[Detections]) -> tuple[float, np.ndarray]:
    """The seconds that evaluation alone takes, without loading, and the twelve figures in percent."""
    classes = range(len(dataset.classes))
    annotations = [
        {"image_id": image, "category_id": category, "bbox": box, "area": box[2] * box[3], "iscrowd": int(kind > 0)}
        for image, sample in enumerate(dataset.splits["val"])
        for box, class_id, kind in zip(
            xywh(sample.labels.boxes), sample.labels.class_ids, sample.labels.kinds, strict=True
        )
        for category in (classes if class_id == ANY_CLASS else [int(class_id)])
    ]
    results = [
        {"image_id": image, "category_id": class_id, "bbox": box, "score": confidence}
        for image, found in enumerate(detections)
        for box, confidence, class_id in zip(
            xywh(found.boxes), found.scores.tolist(), found.class_ids.tolist(), strict=True
        )
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth: Any = COCO()  # its type stubs ask for fields that evaluation never reads
        truth.dataset = {
            "images": [{"id": image} for image in range(len(detections))],
            "categories": [{"id": category} for category in classes],
            "annotations": [row | {"id": number} for number, row in enumerate(annotations, 1)],
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        start = time.process_time()
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return time.process_time() - start, 100 * evaluation.stats


def best_seconds(job: Callable[[], object]) -> float:
    return min(timeit.repeat(job, timer=time.process_time, repeat=2, number=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"images": 5000, "detections": 300, "objects": 50, "classes": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--without-pycocotools", action="store_true", help="time our protocols only")
    options = parser.parse_args()
    dataset, detections = synthetic_set(options.images, options.detections, options.objects, options.classes)
    split = dataset.splits["val"]

    def score_alone(name: str) -> None:
        PROTOCOLS[name](pool_split(dataset, split, detections), None)

    print(f"{options.images} images, each with {options.objects} objects and {options.detections} detections")
    print(f"{'protocol':<12}{'CPU seconds':>12}{'against COCO':>14}{'peak MB':>10}")
    seconds = {}
    for name in PROTOCOLS:
        seconds[name] = best_seconds(partial(score_alone, name))
        tracemalloc.start()
        score_alone(name)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{name:<12}{seconds[name]:>12.2f}{seconds[name] / seconds['coco']:>13.2f}x{peak / 1e6:>10.0f}", flush=True
        )
    met = max(seconds.values()) <= MOST_SLOWDOWN * seconds["coco"]

    if not options.without_pycocotools:
        ours = score(dataset, split, detections, max_detections=100).figures
        their_seconds, theirs = run_pycocotools(dataset, detections)
        difference = np.abs([-100 if ours[name] is None else ours[name] for name in COCO_FIGURES] - theirs).max()
        print(f"{'pycocotools':<12}{their_seconds:>12.2f}{their_seconds / seconds['coco']:>13.2f}x")
        print(f"AP {ours['AP']:.4f}; the largest difference from pycocotools in 12 figures is {difference:.1e}")
        met = met and their_seconds >= LEAST_SPEED_UP * seconds["coco"] and difference <= TOLERANCE
    print("All targets are met." if met else "A target is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
