"""One image's priors. Coordinates are pixels of the upright image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ring = NDArray[np.float32]  # [V, 2] x and y; the first vertex is not repeated


def box_ring(xyxy: NDArray[Any]) -> Ring:
    """[4] box -> its [4, 2] corners."""
    return xyxy[[[0, 1], [2, 1], [2, 3], [0, 3]]]


@dataclass(frozen=True)
class Proposals:
    """What the proposer found, best first."""

    boxes: NDArray[np.float32]  # [N, 4] xyxy
    scores: NDArray[np.float32]  # [N, C] one per class
    embeddings: NDArray[np.float16]  # [N, D]

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(self.boxes[rows], self.scores[rows], self.embeddings[rows])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def moved(self, offset: NDArray[Any]) -> Self:
        """By [2] pixels in x and y."""
        return replace(self, boxes=self.boxes + np.tile(offset, 2).astype(np.float32))

    def reaching(self, threshold: float) -> NDArray[np.bool_]:
        """[N, C] the classes that each proposal stands for. A score of zero means that the proposer lacks the class."""
        return (self.scores >= threshold) & (self.scores > 0)


@dataclass(frozen=True)
class Polygons:
    """An outline for each proposal: one ring per visible part, largest first, with holes filled."""

    vertices: NDArray[np.float32]  # [V, 2] ring after ring
    ring_sizes: NDArray[np.int32]  # [R] vertices in each ring
    ring_counts: NDArray[np.int32]  # [N] rings in each polygon
    qualities: NDArray[np.float32]  # [N] the segmenter's estimate of its mask's IoU
    fallbacks: NDArray[np.bool_]  # [N] the mask was empty, so the ring is the box

    @classmethod
    def from_rings(cls, rings: Sequence[Sequence[Ring]], qualities: Sequence[float], boxes: NDArray[Any]) -> Self:
        """A polygon without rings falls back to its row of `boxes` [N, 4] xyxy."""
        fallbacks = np.array([not parts for parts in rings], dtype=bool)
        outlines = [parts or [box_ring(box)] for parts, box in zip(rings, boxes, strict=True)]
        flat = [ring for parts in outlines for ring in parts]
        return cls(
            vertices=np.concatenate([np.zeros((0, 2)), *flat]).astype(np.float32),
            ring_sizes=np.array([len(ring) for ring in flat], dtype=np.int32),
            ring_counts=np.array([len(parts) for parts in outlines], dtype=np.int32),
            qualities=np.where(fallbacks, 0, qualities).astype(np.float32),
            fallbacks=fallbacks,
        )

    def __len__(self) -> int:
        return len(self.ring_counts)

    def rings(self) -> list[list[Ring]]:
        """Each polygon's rings."""
        flat = iter(np.split(self.vertices, np.cumsum(self.ring_sizes)))
        return [[next(flat) for _ in range(count)] for count in self.ring_counts]

    def outlines(self) -> list[list[Ring]]:
        """The same, with none for a fallback."""
        return [[] if is_box else rings for rings, is_box in zip(self.rings(), self.fallbacks, strict=True)]


@dataclass(frozen=True)
class Priors:
    proposals: Proposals
    polygons: Polygons  # row for row

    def __len__(self) -> int:
        return len(self.proposals)
