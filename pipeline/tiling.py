"""A closer look at images whose objects are too small or too many for one pass of the proposer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ..cache.priors import Proposals
from ..configs.settings import ProposerSettings, TilingSettings
from .boxes import box_ious
from .proposers.base import Proposer, Sighting

_LOWEST_ZOOM = 0.6  # an image that the proposer shrinks further is much larger than its input
_LOWEST_TILE_ZOOM = 0.8
_HIGHEST_BUSY_SHARE = 0.4  # DETR misses objects long before its last query is taken
_EDGE = 0.01  # of a tile; a box that ends this near a seam was cut by it
_DOUBT = 0.5  # scales the scores of a cut box, and of one that a closer look did not find
_SAME_OBJECT_IOU = 0.5


def propose(proposer: Proposer, images: Sequence[Image], settings: TilingSettings) -> list[Proposals]:
    """Each image's proposals from the whole of it and, where that falls short, from overlapping tiles too."""
    found = []
    for image, whole in zip(images, proposer.look(images), strict=True):
        if settings.mode == "never" or (settings.mode == "auto" and not needs_tiles(whole)):
            found.append(whole.proposals)
            continue
        tiles = place_tiles(image.size, proposer.input_side, settings)
        looks = proposer.look([image.crop(tuple(tile)) for tile in tiles.tolist()])
        found.append(merge(whole.proposals, [look.proposals for look in looks], tiles, proposer.settings))
    return found


def needs_tiles(whole: Sighting) -> bool:
    return whole.zoom < _LOWEST_ZOOM or whole.busy_share > _HIGHEST_BUSY_SHARE


def place_tiles(size: tuple[int, int], input_side: int, settings: TilingSettings) -> NDArray[np.int64]:
    """[T, 4] xyxy tiles of one size that cover the image, about square and at most half its size across."""
    lengths, overlap = np.array(size), settings.overlap
    side = min(input_side / _LOWEST_TILE_ZOOM, np.sqrt(lengths.prod()) / 2)
    while (counts := np.round((lengths / side - overlap) / (1 - overlap)).clip(1)).prod() > settings.max_tiles:
        side *= 1.05
    sides = np.ceil(lengths / (counts - (counts - 1) * overlap) - 1e-6)
    starts = (np.linspace(0, last, int(count)).round() for last, count in zip(lengths - sides, counts, strict=True))
    corners = np.stack(np.meshgrid(*starts), -1).reshape(-1, 2)
    return np.hstack([corners, corners + sides]).astype(np.int64)


def merge(
    whole: Proposals,
    tiled: Sequence[Proposals],
    tiles: NDArray[np.int64],
    settings: ProposerSettings,
    edge: float = _EDGE,
) -> Proposals:
    """The best objects, each once, in whole-image pixels. `tiled` are in the pixels of their `tiles` [T, 4].

    The best proposal takes those of its class that agree with it in other looks, and keeps its scores and embedding.
    Its box comes from a tile that saw all of the object, or else from the whole image, or else joins the pieces.
    """
    found = Proposals.join([whole, *(one.moved(tile[:2]) for one, tile in zip(tiled, tiles, strict=True))])
    looks = np.repeat(np.arange(len(tiles) + 1), [len(whole), *map(len, tiled)])
    image = np.array([0, 0, *tiles[:, 2:].max(0)])
    views = np.vstack([image, tiles])[looks]
    margins = edge * np.tile(views[:, 2:] - views[:, :2], 2)
    # A box that a seam cut is compared with others only as far as it could have reached.
    limits = np.where(np.abs(found.boxes - views) < margins, views, image)
    is_cut = (limits != image).any(1)
    found = replace(found, scores=np.where(is_cut[:, None], _DOUBT * found.scores, found.scores))

    best, class_ids, free = found.scores.max(1), found.scores.argmax(1), np.ones(len(found), dtype=bool)
    leaders, boxes = [], []
    for leader in np.argsort(-best, kind="stable").tolist():
        if len(leaders) == settings.max_priors or best[leader] < settings.threshold:
            break
        if not free[leader]:
            continue
        rivals = (class_ids == class_ids[leader]) & (looks != looks[leader])
        members, box, limit = [leader], found.boxes[leader], limits[leader]
        while True:  # joined pieces reach further, where more may lie
            free[members] = False
            rows = np.flatnonzero(free & rivals)
            rows = rows[box_ious(_within(box, limits[rows]), _within(found.boxes[rows], limit)) > _SAME_OBJECT_IOU]
            if not len(rows):
                break
            members += rows.tolist()
            uncut = [(looks[row] == 0, -best[row], row) for row in members if not is_cut[row]]
            sources = [min(uncut)[2]] if uncut else members
            box, limit = _union(found.boxes[sources]), _union(limits[sources])
        if len(members) == 1 and looks[leader] == 0 and (_within(box, tiles) == box).all(1).any():
            found.scores[leader] *= _DOUBT
        leaders.append(leader)
        boxes.append(box)
    found = replace(found[np.array(leaders, dtype=int)], boxes=np.array(boxes, dtype=np.float32).reshape(-1, 4))
    return found[np.argsort(-found.scores.max(1), kind="stable")[: found.reaching(settings.threshold).any(1).sum()]]


def _within(boxes: NDArray[Any], limits: NDArray[Any]) -> NDArray[Any]:
    return np.minimum(np.maximum(boxes, limits[..., [0, 1, 0, 1]]), limits[..., [2, 3, 2, 3]])


def _union(boxes: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
