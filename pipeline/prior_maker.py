"""Images in, their priors out. Nothing here ever sees a label."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ..cache.priors import Polygons, Priors, Proposals, Ring
from ..cache.variants import Source, Variant, fingerprint
from ..configs.settings import NO_SEGMENTER, Settings
from . import polygons, proposers, tiling
from .hardware import find_hardware
from .proposers.phrases import choose_phrases
from .segmenter import Segmenter
from .weights import find_weights


class PriorMaker:
    """Loads each model when it is first needed, so that cached proposals cost no proposer. Threads may share it."""

    def __init__(self, classes: Sequence[str], settings: Settings, prompts: Mapping[str, str] | None = None) -> None:
        """`prompts` are the dataset's own phrases, which those in `settings` override."""
        self.settings = settings
        self._phrases = choose_phrases(classes, prompts or {}, settings.proposer.prompts)
        self.hardware = find_hardware(settings.machine)
        self._proposer_weights = find_weights(settings.proposer.model, "proposer")
        segmenter = settings.segmenter.model
        self._segmenter_weights = None if segmenter == NO_SEGMENTER else find_weights(segmenter, "segmenter")
        self._proposer: proposers.Proposer | None = None
        self._segmenter: Segmenter | None = None
        self._loading = threading.Lock()

    @cached_property
    def variant(self) -> Variant:
        """Names these priors by everything that decides their numbers.

        Stored caches and checkpoints depend on these ids: a new setting must stay out of them at its neutral value.
        """
        settings, weights = self.settings, self._segmenter_weights
        segmenter = weights.source(polygons.REVISION) if weights else Source(digest="", revision=polygons.REVISION)
        proposals_id = fingerprint(
            revision=proposers.REVISION,
            weights=self._proposer_weights.digest,
            phrases=list(self._phrases.items()),
            settings=settings.proposer.model_dump(exclude={"model", "prompts"}),
            tiling=settings.tiling.model_dump(),
        )
        polygons_id = fingerprint(
            revision=polygons.REVISION,
            proposals=proposals_id,
            weights=segmenter.digest,
            settings=settings.segmenter.model_dump(exclude={"model"}) | settings.polygons.model_dump(),
        )
        return Variant(
            id=polygons_id,
            proposals_id=proposals_id,
            classes=tuple(self._phrases),
            phrases=tuple(self._phrases.values()),
            proposer=settings.proposer,
            tiling=settings.tiling,
            segmenter=settings.segmenter,
            polygons=settings.polygons,
            proposer_source=self._proposer_weights.source(proposers.REVISION),
            segmenter_source=segmenter,
        )

    @property
    def provenance(self) -> dict[str, str]:
        """Recorded with the priors, though no part of their name."""
        versions = {package: version(package) for package in ("damm", "torch", "transformers")}
        return {"device": self.hardware.device.type, "precision": self.hardware.precision, **versions}

    @property
    def proposer(self) -> proposers.Proposer:
        with self._loading:
            self._proposer = self._proposer or proposers.load_proposer(
                self._proposer_weights, self._phrases, self.settings.proposer, self.hardware
            )
        return self._proposer

    @property
    def segmenter(self) -> Segmenter:
        assert self._segmenter_weights is not None
        with self._loading:
            self._segmenter = self._segmenter or Segmenter(
                self._segmenter_weights, self.settings.segmenter, self.hardware
            )
        return self._segmenter

    def __call__(self, images: Sequence[Image], known: Sequence[Proposals | None] | None = None) -> list[Priors]:
        """Each image's priors. Where its proposals are `known`, only their polygons are made."""
        known = known or [None] * len(images)
        unseen = [image for image, proposals in zip(images, known, strict=True) if proposals is None]
        found = iter(tiling.propose(self.proposer, unseen, self.settings.tiling) if unseen else [])
        proposals = [next(found) if one is None else one for one in known]
        outlines = self.outline(images, [one.boxes for one in proposals])
        return [Priors(*parts) for parts in zip(proposals, outlines, strict=True)]

    def outline(self, images: Sequence[Image], boxes: Sequence[NDArray[np.float32]]) -> list[Polygons]:
        """A polygon for each row of each image's `boxes` [N, 4] xyxy pixels."""
        counts = [len(one) for one in boxes]
        rings: list[list[Ring]] = [[] for _ in range(sum(counts))]
        qualities = [0.0] * len(rings)
        if rings and self._segmenter_weights is not None:
            embeddings = self.segmenter.embed([image for image, count in zip(images, counts, strict=True) if count])
            owners = np.repeat(np.arange(len(embeddings.sizes)), [count for count in counts if count])
            for masks in self.segmenter.masks(embeddings, np.concatenate(boxes), owners):
                for row, traced in zip(
                    masks, polygons.trace(list(masks.values()), self.settings.polygons), strict=True
                ):
                    rings[row], qualities[row] = traced, masks[row].quality
        spans = pairwise(accumulate(counts, initial=0))
        return [
            Polygons.from_rings(rings[start:end], qualities[start:end], own)
            for (start, end), own in zip(spans, boxes, strict=True)
        ]
