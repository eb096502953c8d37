"""AP against decoder time for each kind of budget, on cities held out from the training split.

It trains `small` on the other cities (run again, it reuses that model), and never reads the validation split.
"""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import typer
from comparison.holding_out import hold_out
from matplotlib.figure import Figure

from damm.cache import PriorCache
from damm.configs.loading import load_settings
from damm.detector.checkpoint import Model, load_model
from damm.detector.inference import decode
from damm.detector.inputs.batches import collate
from damm.detector.inputs.scenes import Shot, compose
from damm.detector.inputs.views import View
from damm.detector.metrics import score
from damm.detector.model.records import PriorBatch, QueryKind
from damm.detector.model.tokens import Memory
from damm.detector.training import train
from damm.pipeline.cached_split import CachedSplit
from damm.pipeline.datasets import Dataset, open_dataset
from damm.pipeline.progress import track

FAMILIES = {
    "fixed schedule": ["full", "trained", "0.5/0.25", "0.35/0.2", "0.25/0.15", "0.15/0.1"],
    "adaptive": [f"trained,score={score}" for score in (0.05, 0.1, 0.15, 0.2, 0.25, 0.3)],
    "fewer from the start": ["start=0.75", "start=0.5", "start=0.35", "start=0.25", "start=0.15"],
    "fewer layers": ["layers=2", "layers=1"],
}
BATCHES = (1, 16)
ALLOWED_LOSS = 0.2  # AP, against the better of `full` and `trained`, with priors and without them
TIMED_IMAGES, TIMED_RUNS = 32, 3

Inputs = list[tuple[Memory, PriorBatch]]


@dataclass(frozen=True)
class Row:
    ap: tuple[float, ...]  # with priors, and without
    live: np.ndarray  # mean queries in each layer, with priors
    ms: tuple[float, ...]  # for each image with priors, at each of BATCHES


def encode(model: Model, images: CachedSplit) -> dict[int, Inputs]:
    """Each image passes the backbone once. Batch 1 holds all images, and the others those that are timed."""
    canvas, scenes = model.card.canvas, []
    for index in range(len(images)):
        image, labels = images.split[index].load(), images.split[index].labels
        shot = Shot(image, images.priors(index), labels[:0], View.whole(image.size, canvas))
        scenes.append(compose([shot], canvas, model.card.settings.queries))
    network = model.network.to(memory_format=torch.channels_last)
    single = [
        (network.encode(one.images), one.priors) for one in track(map(collate, zip(scenes)), "Encoding", len(scenes))
    ]
    inputs = {1: single}
    for size in BATCHES[1:]:
        inputs[size] = []
        for group in timed_images(len(scenes)).reshape(-1, size):
            features, keys = (torch.cat([single[index][0][column] for index in group]) for column in (0, 1))
            memory = single[0][0]._replace(features=features, keys=keys)
            inputs[size].append((memory, collate([scenes[index] for index in group]).priors))
    return inputs


def timed_images(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, TIMED_IMAGES).astype(int)


def accuracy(model: Model, dataset: Dataset, inputs: Inputs) -> tuple[tuple[float, ...], np.ndarray]:
    split, figures, live = dataset.split("val"), [], []
    for with_priors in (True, False):
        outputs = [model.network.decode(memory, priors if with_priors else None) for memory, priors in inputs]
        found = [decode(one.final, [size], 500)[0] for one, size in zip(outputs, split.sizes, strict=True)]
        figures.append(score(dataset, split, found).figures["AP"])
        live.append([[int((layer.kinds != QueryKind.PADDING).sum()) for layer in one.layers] for one in outputs])
    return tuple(figures), np.mean(live[0], 0)


def times(models: dict[str, Model], inputs: Inputs) -> dict[str, float]:
    """CPU milliseconds an image for query selection and the decoder. The budgets take turns on each batch."""
    totals = dict.fromkeys(models, 0.0)
    for memory, priors in inputs:
        spans = {name: [] for name in models}
        for name in list(models) * TIMED_RUNS:
            started = time.thread_time()
            models[name].network.decode(memory, priors)
            spans[name].append(1000 * (time.thread_time() - started))
        for name in models:
            totals[name] += statistics.median(spans[name]) / TIMED_IMAGES
    return totals


def plot(rows: dict[str, Row], best: np.ndarray, chosen: str, path: Path) -> None:
    figure = Figure(figsize=(8.4, 6), dpi=100, layout="constrained")
    grid = figure.subplots(2, len(BATCHES), sharex="col", sharey="row")
    for (mode, batch), axes in np.ndenumerate(grid):
        axes.axhspan(best[mode] - ALLOWED_LOSS, best[mode], color="0.88", label=f"costs up to {ALLOWED_LOSS} AP")
        for (family, budgets), marker in zip(FAMILIES.items(), "os^D", strict=True):
            points = [(rows[name].ms[batch], rows[name].ap[mode]) for name in budgets]
            axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, linewidth=1, label=family)
        axes.plot(rows[chosen].ms[batch], rows[chosen].ap[mode], "ko", fillstyle="none", markersize=12, label=chosen)
        axes.set(xlabel=f"CPU ms an image with priors, batch {BATCHES[batch]}", ylabel=f"AP with{'out' * mode} priors")
        axes.label_outer()
    grid[0, 0].legend(fontsize=8)
    figure.savefig(path)


def main(dataset: Path, cache: Path, out: Path = Path("runs/budget"), steps: int = 1500) -> None:
    priors = PriorCache(cache)
    data = hold_out(open_dataset(dataset, classes=priors.variant.classes))
    train(data, priors, load_settings("small", overrides={"train.steps": steps, "train.validations": 0}), out)

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # so that its CPU time is the decoder's, whatever else the machine does
    model = load_model(out)
    inputs = encode(model, CachedSplit(data, "val", priors))
    models = {name: model.with_budget(name) for budgets in FAMILIES.values() for name in budgets}
    timed = inputs | {1: [inputs[1][index] for index in timed_images(len(inputs[1]))]}
    spans = [times(models, timed[size]) for size in BATCHES]
    rows = {
        name: Row(*accuracy(one, data, inputs[1]), tuple(span[name] for span in spans))
        for name, one in track(models.items(), "Scoring", len(models))
    }

    print(f"{len(inputs[1])} held-out images\n{'budget':19} {'AP':>6} {'alone':>6}  ms at {BATCHES}  live queries")
    for name, row in rows.items():
        print(f"{name:19}", *(f"{one:6.2f}" for one in (*row.ap, *row.ms)), "  ", *row.live.round().astype(int))
    best = np.maximum(rows["full"].ap, rows["trained"].ap)
    allowed = [name for name, row in rows.items() if (best - row.ap <= ALLOWED_LOSS).all()]
    chosen = min(allowed, key=lambda name: rows[name].ms[0], default="trained")
    print(f"The fastest at batch 1 that costs at most {ALLOWED_LOSS} AP, both ways: {chosen}")
    plot(rows, best, chosen, out / "budget.png")


if __name__ == "__main__":
    typer.run(main)
