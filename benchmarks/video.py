"""`damm predict` on a video with priors on every frame, on every Nth, and on none: its speed, and how they agree."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import typer
from scipy.optimize import linear_sum_assignment

from damm.detector.duplicates import overlaps
from damm.detector.prediction import Detector, predict


def read_objects(folder: Path) -> dict[tuple[str, str], list[list[float]]]:
    """Boxes by frame and class."""
    objects = defaultdict(list)
    for row in csv.DictReader((folder / "detections.csv").read_text().splitlines()):
        objects[row["frame"], row["class"]].append([float(row[name]) for name in ("x1", "y1", "x2", "y2")])
    return objects


def count_matches(first: Path, second: Path) -> int:
    """Pairs of one frame and class with an IoU of 0.5 or more."""
    ours, theirs, matches = read_objects(first), read_objects(second), 0
    for key in ours.keys() & theirs.keys():
        close = overlaps(np.array(ours[key]), np.array(theirs[key])) >= 0.5
        matches += close[linear_sum_assignment(close, maximize=True)].sum()
    return matches


def main(video: Path, model: Path, out: Path, refresh: int = 10, limit: int | None = None) -> None:
    with_priors, without = Detector(model, priors="live"), Detector(model, priors="none")
    arms = {"every frame": (with_priors, 1), f"every {refresh}th": (with_priors, refresh), "no priors": (without, 1)}
    for name, (detector, _) in arms.items():
        predict(detector, video, out / "warm-up" / name, save=[], limit=1)
    rows = []
    for name, (detector, step) in arms.items():
        done = predict(detector, video, out / name, save=["csv", "drawn"], polygons=True, refresh=step, limit=limit)
        rows.append((sum(done.seconds.values()) / done.images, done.detections))
        f1 = 2 * count_matches(out / name, out / "every frame") / max(1, done.detections + rows[0][1])
        stages = ", ".join(f"{stage} {1000 * seconds / done.images:.0f}" for stage, seconds in done.seconds.items())
        print(f"{name}: {done.images} frames, {1000 * rows[-1][0]:.0f} ms each ({stages})")
        print(f"  {rows[0][0] / rows[-1][0]:.1f}x, {done.detections} detections, F1 {f1:.2f} against every frame")


if __name__ == "__main__":
    typer.run(main)
