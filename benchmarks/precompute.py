"""Times precompute beside the plain transformers recipe, from image files to polygons. Ours also writes its cache.

Every plain row gets the boxes that we find in the whole image. Loading and warming up the models is left out.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from PIL.Image import Image
from plain_recipe import PlainRecipe
from random_models import street_boxes, write_models

from damm.cache import PriorCache, Priors, Proposals
from damm.cache.store import CacheWriter, holding
from damm.configs.loading import load_settings
from damm.pipeline.datasets import Dataset, open_dataset
from damm.pipeline.hardware import Hardware, find_hardware
from damm.pipeline.precompute.images import ImageList
from damm.pipeline.precompute.threads import compute_in_threads
from damm.pipeline.prior_maker import PriorMaker
from damm.pipeline.progress import stderr

Row = Callable[[], int]  # does all the images, and gives the number of boxes


class StreetBoxMaker(PriorMaker):
    """Runs the proposer, and then outlines boxes of realistic sizes in place of its own."""

    def __call__(self, images: Sequence[Image], known: Any = None) -> list[Priors]:
        self.proposer.look(images)
        boxes = [street_boxes(image.size) for image in images]
        scores, embeddings = np.ones((len(boxes[0]), 1), np.float32), np.ones((len(boxes[0]), 256), np.float16)
        return super().__call__(images, [Proposals(one, scores, embeddings) for one in boxes])


def ours(maker: PriorMaker, dataset: Dataset, scratch: Path, boxes: dict[int, Any]) -> Row:
    images = ImageList.of(dataset)
    batches = images.batches(maker.hardware.images_in_batch)
    maker([images.load(number)[1] for number in batches[0]])

    def run() -> int:
        cache = PriorCache(tempfile.mkdtemp(dir=scratch), maker.variant)
        with holding(cache.folder, maker.variant), CacheWriter(cache, maker.provenance, 60) as writer:
            for outcome in compute_in_threads(maker, cache, images, batches):
                writer.add({key: priors for _, key, priors in outcome.done})
                boxes.update({number: priors.proposals.boxes for number, _, priors in outcome.done})
        return sum(map(len, boxes.values()))

    return run


def plain(recipe: PlainRecipe, dataset: Dataset, boxes: dict[int, Any]) -> Row:
    def run(count: int | None = None, most_boxes: int | None = None) -> int:
        for number, sample in enumerate(list(dataset.split("val"))[:count]):
            image = sample.load()
            recipe.detect(image, dataset.classes)
            recipe.outline(image, boxes[number][:most_boxes])
        return sum(map(len, boxes.values()))

    run(1, 2)
    return run


def main(
    dataset: Path,
    classes: str | None = None,
    images: int = 6,
    rounds: Annotated[int, typer.Option(help="Of our rows; the plain ones take too long for more than one.")] = 2,
    proposer: str = "facebook/detr-resnet-50",
    segmenter: str = "facebook/sam2.1-hiera-tiny",
    usual_segmenter: str = "facebook/sam-vit-base",
    random_weights: Annotated[bool, typer.Option(help="Grounding DINO tiny and the two SAMs, not downloaded.")] = False,
    rows: Annotated[str, typer.Option(help="Letters: Same models, Usual script, Presets.")] = "su",
    device: str = "auto",
) -> None:
    data = open_dataset(dataset, classes=classes.split(",") if classes else None)
    split = data.split("val")
    data = replace(data, splits={"val": split.take(np.linspace(0, len(split) - 1, images).astype(int))})
    with tempfile.TemporaryDirectory() as scratch:
        if random_weights:
            proposer, segmenter, usual_segmenter = write_models(Path(scratch), [*data.classes, *data.prompts.values()])
        models = {"proposer.model": proposer, "machine.device": device}
        native = find_hardware(load_settings(overrides=models).machine)
        whole_image_boxes: dict[int, Any] = {}

        def our_row(preset: str, changes: dict[str, str], boxes: dict[int, Any]) -> Row:
            settings = load_settings(preset, overrides=models | changes)
            maker = (StreetBoxMaker if random_weights else PriorMaker)(data.classes, settings, data.prompts)
            return ours(maker, data, Path(scratch), boxes)

        untiled = {"segmenter.model": segmenter, "tiling.mode": "never"}
        our_rows = {"damm, whole images": our_row("base", untiled, whole_image_boxes)}
        if not random_weights:  # which images need tiles depends on real scores
            our_rows["damm, defaults"] = our_row("base", {"segmenter.model": segmenter}, {})
        if "p" in rows:
            our_rows |= {f"damm, --preset {name}": our_row(name, {}, {}) for name in ("boxes", "fast", "fine")}
        results: dict[str, list[tuple[float, int]]] = {}

        def measure(name: str, run: Row) -> None:
            started, boxes = time.perf_counter(), run()
            results.setdefault(name, []).append(((time.perf_counter() - started) / images, boxes))
            stderr.print(f"{name}: {results[name][-1][0]:.3f} s")

        for round_number in range(rounds):
            for name, run in our_rows.items():
                measure(name, run)
            for letter, title, model in (("s", "same models", segmenter), ("u", "SAM ViT-B", usual_segmenter)):
                for dtype in (
                    dict.fromkeys([native.dtype, torch.float32]) if letter in rows and not round_number else ()
                ):
                    hardware = Hardware(native.device, dtype)
                    recipe = PlainRecipe(proposer, model, hardware)
                    measure(f"plain, {title}, {hardware.precision}", plain(recipe, data, whole_image_boxes))

    print(
        f"{images} images on {native.device} in {native.precision}: seconds an image, and the ratio to our first rows"
    )
    means = {name: np.mean([seconds for seconds, _ in runs]) for name, runs in results.items()}
    for name, runs in results.items():
        ratios = "  ".join(f"{means[name] / means[base]:5.2f}x" for base in list(our_rows)[:2])
        spread = f"({min(runs)[0]:.3f} to {max(runs)[0]:.3f})" if len(runs) > 1 else ""
        print(f"{name:30} {runs[0][1] / images:4.0f} boxes {means[name]:7.3f} s {spread:18} {ratios}")


if __name__ == "__main__":
    typer.run(main)
