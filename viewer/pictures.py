"""Images with their cached polygons drawn on them. Loads no model."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from ..cache import PriorCache, Priors
from ..cache.files import published
from ..configs.errors import CacheError, ImageError
from ..detector.colours import class_colour
from ..pipeline.cached_split import image_key, require_same_classes
from ..pipeline.datasets import Dataset, Sample
from ..pipeline.progress import track

log = logging.getLogger(__name__)

_LONG_SIDE = (1280, 2560)  # small images are enlarged, so that small objects' outlines can be made out
_SUPERSAMPLING = 2
_MAX_STEM = 120


@dataclass(frozen=True)
class Pictures:
    paths: list[Path]
    threshold: float
    drawn: int
    hidden: int  # priors below the threshold


def draw_pictures(
    dataset: Dataset,
    cache: PriorCache,
    out: Path | str,
    *,
    split: str | None = None,
    limit: int = 20,
    threshold: float | None = None,
) -> Pictures:
    """Draws the first `limit` cached images of each split, as `out/SPLIT/NAME.priors.jpg`.

    Scores mean different things for each proposer, so `threshold` defaults to the median of the priors shown.
    """
    require_same_classes(dataset, cache)
    chosen: dict[Path, tuple[Sample, str]] = {}
    for images in [dataset.split(split)] if split else dataset.splits.values():
        dataset.require_outside(Path(out) / images.name)
        keys = track(map(image_key, images.paths), f"Looking in {images.name}", len(images))
        for index, key in islice(((index, key) for index, key in enumerate(keys) if key in cache), limit):
            sample = images[index]
            path = Path(out) / images.name / f"{sample.path.stem[:_MAX_STEM]}.priors.jpg"
            if path in chosen:  # frames of different videos share names
                path = path.with_stem(f"{index}-{path.stem}")
            chosen[path] = sample, key
        keys.close()
    if not chosen:
        raise CacheError(f"{cache.folder} holds none of these images. Run `damm precompute` first.")

    scores = np.concatenate([cache[key].proposals.scores.max(1) for _, key in chosen.values()])
    if threshold is None:
        threshold = min(0.5, np.floor(100 * np.median(scores)).item() / 100) if len(scores) else 0.0
    paths = []
    for path, (sample, key) in track(chosen.items(), "Drawing", len(chosen)):
        try:
            picture = draw_priors(sample.load(), cache[key], dataset.classes, threshold)
        except ImageError as error:
            log.warning("Skipped: %s", error)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        with published(path) as temporary:
            picture.save(temporary, "JPEG", quality=92, subsampling=0)
        paths.append(path)
    return Pictures(paths, threshold, int((scores >= threshold).sum()), int((scores < threshold).sum()))


def draw_priors(image: Image.Image, priors: Priors, classes: Sequence[str], threshold: float) -> Image.Image:
    """Each prior in its best class's colour. A fallback polygon, which is only its box, is not filled."""
    zoom = float(np.clip(max(image.size), *_LONG_SIDE)) / max(image.size)
    # Pillow draws without anti-aliasing, so draw large and shrink.
    width, height = (max(1, round(side * zoom)) * _SUPERSAMPLING for side in image.size)
    picture = image.resize((width, height), Image.Resampling.BICUBIC)
    pen, scale = ImageDraw.Draw(picture, "RGBA"), np.divide(picture.size, image.size)
    unit = max(picture.size) / 1280
    font, names = ImageFont.load_default(13 * unit), [" ".join(name.split()) for name in classes]
    scores, class_ids = priors.proposals.scores.max(1), priors.proposals.scores.argmax(1).tolist()
    polygons = priors.polygons.rings()
    shown = np.flatnonzero(scores >= threshold).tolist()[::-1]  # the best end up on top

    rings = [(row, [(x, y) for x, y in (ring * scale - 0.5).tolist()]) for row in shown for ring in polygons[row]]
    tint = Image.new("RGBA", picture.size)  # laid on once, as a pile of priors would hide the object under it
    for row, points in rings:
        if not priors.polygons.fallbacks[row]:
            ImageDraw.Draw(tint).polygon(points, fill=(*class_colour(class_ids[row]), 48))
    picture.paste(tint, mask=tint)
    for row, points in rings:
        pen.line([*points, points[0]], fill=class_colour(class_ids[row]), width=round(1.5 * unit), joint="curve")

    taken: list[shapely.Polygon] = []

    def tag(text: str, corner: tuple[float, float], class_id: int) -> None:
        left, top, right, bottom = pen.textbbox(corner, text, font, anchor="ld")
        area = shapely.box(left - 2 * unit, top - 2 * unit, right + 2 * unit, bottom + 2 * unit)
        if not shapely.intersects(area, taken).any():
            taken.append(area)
            pen.rectangle(area.bounds, (*class_colour(class_id), 230))
            pen.text(corner, text, "black", font, anchor="ld")

    for line, (class_id, count) in enumerate(sorted(Counter(class_ids[row] for row in shown).items())):
        tag(f"{count} x {names[class_id]}", (8 * unit, height - (8 + 20 * line) * unit), class_id)
    for row in reversed(shown):
        outline, text = polygons[row][0] * scale, f"{names[class_ids[row]]} {scores[row]:.2f}"
        if np.ptp(outline[:, 0]) >= 0.8 * font.getlength(text):  # a tag would hide a small object
            left, top = outline.min(0).tolist()
            tag(text, (max(left, 2 * unit), max(top, 18 * unit)), class_ids[row])
    return picture.reduce(_SUPERSAMPLING)
