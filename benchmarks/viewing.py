"""How soon `damm inspect` shows something of a large cache, and how fast a crowded image opens, in headless Chromium.

    python benchmarks/viewing.py [--format coco|yolo] [--images 100000] [--folder DIR]

The training split is that of open_dataset.py, with 20 priors of 45 vertices an image and 500 images in a shard.
The validation split has images of 2000x1500 with 900 labels and 900 priors each. `--folder` keeps these for next time.
Times run from starting the command, or from asking for the image, until the browser has drawn the result. The browser
is already running, and shares the processor with the server. Needs `chromium` on PATH.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from open_dataset import CLASSES, circle, write_coco, write_yolo
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from skimage import data

from damm.cache import Polygons, PriorCache, Priors, Proposals, Variant, content_key
from damm.cache.store import CacheWriter, holding
from damm.cache.variants import Source
from damm.configs.settings import PRIOR_SECTIONS, Settings
from damm.pipeline.datasets import Sample, open_dataset

BOXES_AN_IMAGE, PRIORS, VERTICES, IMAGES_A_SHARD = 7.3, 20, 45, 500
CROWDED_IMAGES, CROWD, CROWDED_SIZE = 9, 900, (2000, 1500)
MOST_SECONDS_TO_A_PAGE, MOST_SECONDS_TO_AN_IMAGE = 3, 0.3

# Resolves once the selector matches and a frame has been drawn since.
SHOWN = """(selector) => new Promise((done) => {
    const look = () => {
        if (!document.querySelector(selector)) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(done));
    };
    const observer = new MutationObserver(look);
    observer.observe(document, {subtree: true, childList: true, attributes: true});
    look();
})"""


def outlines(boxes: np.ndarray) -> np.ndarray:
    """[N, 4] xyxy -> [N, VERTICES, 2] the ellipse in each."""
    corners = boxes.reshape(-1, 2, 2)
    return corners.mean(1, keepdims=True) + np.diff(corners, axis=1) / 2 * circle(VERTICES)


def write_crowds(root: Path, format: str) -> None:
    random, images, annotations = np.random.default_rng(0), [], []
    folder = root / ("val2017" if format == "coco" else "images/val")
    folder.mkdir()
    photograph = np.asarray(Image.fromarray(data.coffee()).resize(CROWDED_SIZE))
    for number in range(CROWDED_IMAGES):
        grain = random.integers(-6, 7, photograph.shape)
        Image.fromarray((photograph + grain).clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=92)
        corners = random.uniform(0, np.subtract(CROWDED_SIZE, 90), (CROWD, 2))
        sides, classes = random.uniform(15, 90, (CROWD, 2)), random.integers(CLASSES, size=CROWD).tolist()
        rings = outlines(np.hstack([corners, corners + sides]))
        images.append({"id": number, "file_name": f"{number}.jpg"})
        for box, ring, category in zip(np.hstack([corners, sides]), rings, classes, strict=True):
            shape = {"bbox": box.tolist(), "segmentation": [ring.ravel().tolist()]}
            annotations.append({"image_id": number, "category_id": category} | shape)
        if format == "yolo":
            rows = np.column_stack([classes, (rings / CROWDED_SIZE).reshape(CROWD, -1)])
            (root / "labels/val").mkdir(exist_ok=True)
            np.savetxt(root / "labels/val" / f"{number}.txt", rows, "%g")
    if format == "coco":
        (root / "annotations/instances_val2017.json").write_text(
            json.dumps({"images": images, "annotations": annotations})
        )
    else:
        (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnc: {CLASSES}\n")


def made_up_priors(sample: Sample, random: np.random.Generator) -> Priors:
    """One near each label, and then false ones."""
    count = max(PRIORS, len(sample.labels))
    boxes, classes = (
        np.sort(random.uniform(0, 200, (count, 2, 2)), axis=1).reshape(-1, 4),
        random.integers(CLASSES, size=count),
    )
    boxes[: len(sample.labels)] = sample.labels.boxes + random.uniform(-1, 1, (len(sample.labels), 4))
    classes[: len(sample.labels)] = sample.labels.class_ids
    scores, qualities = np.zeros((count, CLASSES), np.float32), random.random(count, np.float32)
    scores[np.arange(count), classes] = random.uniform(0.05, 1, count)
    vertices, ones = outlines(boxes).reshape(-1, 2).astype(np.float32), np.ones(count, np.int32)
    proposals = Proposals(boxes.astype(np.float32), scores, np.zeros((count, 16), np.float16))
    return Priors(proposals, Polygons(vertices, VERTICES * ones, ones, qualities, np.zeros(count, bool)))


def write_all(folder: Path, format: str, images: int) -> None:
    root, cache, random = folder / "dataset", folder / "cache", np.random.default_rng(0)
    (write_coco if format == "coco" else write_yolo)(root, images, round(BOXES_AN_IMAGE * images))
    write_crowds(root, format)
    dataset, source = open_dataset(root), Source(digest="", revision=1)
    variant = Variant(
        **{"id": "0" * 16, "proposals_id": "0" * 16, "classes": dataset.classes, "phrases": dataset.classes},
        **{"proposer_source": source, "segmenter_source": source},
        **Settings().model_dump(include=PRIOR_SECTIONS),
    )
    with holding(cache, variant), CacheWriter(PriorCache(cache, variant), {}, np.inf) as writer:
        for number, sample in enumerate((sample for split in dataset.splits.values() for sample in split), 1):
            writer.add({content_key(sample.path): made_up_priors(sample, random)})
            if number % IMAGES_A_SHARD == 0:
                writer.flush()


def measure(folder: Path, page: Page, to_the_end: bool) -> tuple[dict[str, float], list[float]]:
    """Seconds since the command started, by event; and the seconds that each crowded image took."""
    command = [sys.executable, "-c", "from damm.cli.main import main; main()", "inspect", folder / "dataset"]
    moments, openings, started = {}, [], time.perf_counter()

    def shown(selector: str) -> float:
        page.evaluate(SHOWN, selector)
        return time.perf_counter()

    with subprocess.Popen([*command, "--cache", folder / "cache", "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            page.goto(server.stdout.readline().decode(), wait_until="commit")
            moments["first page: the cache's settings and polygons"] = shown(".stat") - started
            moments["its plots"] = shown(".js-plotly-plot .bars") - started
            moments["recall, precision and advice"] = shown("tr.total") - started
            asked = time.perf_counter()
            page.evaluate("location.hash = 'gallery'")
            moments["then a page of the gallery, from its click"] = shown(".card:last-child .legend span") - asked
            for number in range(CROWDED_IMAGES):  # while the server is still reading the other images
                asked = time.perf_counter()
                page.evaluate(f"location.hash = 'image?id=val-{number}&threshold=0'")
                openings.append(shown(f"canvas[data-id='val-{number}']") - asked)
                assert page.get_by_text(f"{CROWD} priors").count()
                time.sleep(1)
            if to_the_end:
                moments["every image read"] = shown("#status:not(:has(progress))") - started
        finally:
            server.terminate()
    return moments, openings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--format", choices=("coco", "yolo"), default="coco")
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--to-the-end", action="store_true", help="also wait until every image is read")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)) / f"{arguments.format}-{arguments.images}"
        if not folder.exists():
            write_all(folder, arguments.format, arguments.images)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            moments, openings = measure(folder, page, arguments.to_the_end)
    for name, seconds in moments.items():
        print(f"{name:>48}  {seconds:.2f} s")
    print(f"{f'an image with {CROWD} polygons':>48}  {1000 * np.median(openings):.0f} ms (median)")
    print(f"{'each':>48}  {', '.join(f'{1000 * seconds:.0f}' for seconds in openings)}")
    is_met = next(iter(moments.values())) < MOST_SECONDS_TO_A_PAGE and max(openings) < MOST_SECONDS_TO_AN_IMAGE
    print(f"Targets of {MOST_SECONDS_TO_A_PAGE} s and {MOST_SECONDS_TO_AN_IMAGE} s: {'met' if is_met else 'missed'}")
    raise SystemExit(0 if is_met else 1)


if __name__ == "__main__":
    main()
