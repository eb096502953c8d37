"""Time and memory to open a dataset of COCO-train's size, and what loader workers add to that memory.

    python benchmarks/open_dataset.py [--format coco|yolo] [--images 118000] [--boxes 860000] [--workers 4]

The dataset is made up. As in COCO, each annotation has a polygon, and the JSON is about 450 MB. Every image is a
file of its own with a JPEG header and a colour profile, but is small, since opening decodes no pixels. Needs Linux.
"""

import argparse
import io
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from damm.pipeline.datasets import Split, open_dataset

WIDTH, HEIGHT, CLASSES, VERTICES = 320, 240, 80, 26
MOST_SECONDS, MOST_MEGABYTES = 15, 2000


def write_images(folder: Path, count: int) -> list[str]:
    folder.mkdir(parents=True)
    jpeg, profile = io.BytesIO(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (WIDTH, HEIGHT)).save(jpeg, "JPEG", icc_profile=profile)
    names = [f"{index:012}.jpg" for index in range(count)]
    for name in names:
        (folder / name).write_bytes(jpeg.getvalue() + name.encode())  # so that each has its own key
    return names


def random_objects(images: int, boxes: int) -> Iterator[tuple[int, int, list[float]]]:
    """Image index, class and xywh."""
    random = np.random.default_rng(0)
    owners, classes = random.integers(images, size=boxes), random.integers(CLASSES, size=boxes)
    xywh = random.uniform(1, HEIGHT / 2, (boxes, 4)).round(2)
    return zip(owners.tolist(), classes.tolist(), xywh.tolist(), strict=True)


def circle(vertices: int) -> np.ndarray:
    """[V, 2] around the origin, with a radius of 1."""
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def write_coco(root: Path, images: int, boxes: int) -> None:
    names = write_images(root / "train2017", images)
    listed = [{"id": index, "file_name": name, "width": WIDTH, "height": HEIGHT} for index, name in enumerate(names)]
    categories = [{"id": index, "name": f"class {index}"} for index in range(CLASSES)]
    polygon = json.dumps((170 + 60 * circle(VERTICES)).round(2).ravel().tolist())
    (root / "annotations").mkdir()
    with (root / "annotations/instances_train2017.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(listed)}, "categories": {json.dumps(categories)}, "annotations": [')
        for index, (image, category, box) in enumerate(random_objects(images, boxes)):
            file.write(
                f'{"," if index else ""}{{"segmentation": [{polygon}], "area": {box[2] * box[3] / 2}, "iscrowd": 0, '
                f'"image_id": {image}, "bbox": {box}, "category_id": {category}, "id": {index + 1}}}'
            )
        file.write("]}")


def write_yolo(root: Path, images: int, boxes: int) -> None:
    names = write_images(root / "images/train", images)
    texts = [""] * images
    for image, category, (x, y, width, height) in random_objects(images, boxes):
        fractions = ((x + width / 2) / WIDTH, (y + height / 2) / HEIGHT, width / WIDTH, height / HEIGHT)
        texts[image] += f"{category} {' '.join(f'{value:.6f}' for value in fractions)}\n"
    (root / "labels/train").mkdir(parents=True)
    for name, text in zip(names, texts, strict=True):
        (root / "labels/train" / name).with_suffix(".txt").write_text(text)
    (root / "data.yaml").write_text(f"train: images/train\nnc: {CLASSES}\n")


def private_megabytes() -> float:
    """The memory that this process shares with no other."""
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) * 1024 / 1e6


def walk_in_forks(split: Split, workers: int) -> list[float]:
    """The private memory of each forked worker once it has visited every sample, as a data loader's would."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def visit() -> None:
        for sample in split:
            sample.labels.boxes.sum()
        results.put(private_megabytes())

    processes = [context.Process(target=visit) for _ in range(workers)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [results.get() for process in processes if process.exitcode == 0]


def measure(root: Path, workers: int) -> dict[str, float]:
    started, cpu_started = time.perf_counter(), time.process_time()
    dataset = open_dataset(root)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    return {
        "images": sum(map(len, dataset.splits.values())),
        "boxes": sum(len(split.labels) for split in dataset.splits.values()),
        "seconds": seconds,
        "CPU seconds": cpu_seconds,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "MB once open": private_megabytes(),
        "MB added by each worker": max(walk_in_forks(dataset.split("train"), workers)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--format", choices=("coco", "yolo"), default="coco")
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--boxes", type=int, default=860_000)
    parser.add_argument("--workers", type=int, default=4)
    arguments = parser.parse_args()
    write = write_coco if arguments.format == "coco" else write_yolo
    # A fresh process for each step, so that writing the files does not count towards the peak.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        fresh.submit(write, Path(folder), arguments.images, arguments.boxes).result()
        figures = fresh.submit(measure, Path(folder), arguments.workers).result()
    for name, value in figures.items():
        print(f"{name:>24}  {value:,.{1 if 'seconds' in name else 0}f}")
    is_met = figures["seconds"] < MOST_SECONDS and figures["peak MB"] < MOST_MEGABYTES
    print(f"Target of {MOST_SECONDS} s and {MOST_MEGABYTES:,} MB: {'met' if is_met else 'missed'}")
    raise SystemExit(0 if is_met else 1)


if __name__ == "__main__":
    main()
