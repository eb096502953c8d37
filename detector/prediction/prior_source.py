"""A model's own priors for any image: from a cache, computed live, or none."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image

from ...cache import PriorCache, Priors, Variant, list_variants
from ...configs.errors import CacheError, SettingsError
from ...configs.settings import NO_SEGMENTER, PRIOR_SECTIONS, MachineSettings, Settings
from ...configs.spelling import suggest
from ...pipeline.batching import model_threads
from ...pipeline.cached_split import image_key
from ...pipeline.hardware import find_hardware
from ..checkpoint import ModelCard
from ..inputs.uncached import no_priors
from .costs import Costs

if TYPE_CHECKING:
    from ...pipeline.prior_maker import PriorMaker

log = logging.getLogger(__name__)

MODES = ("auto", "cache", "live", "none")


class PriorSource:
    def __init__(
        self,
        card: ModelCard,
        mode: str,
        cache: Path,
        models: Mapping[str, str | None],
        machine: MachineSettings,
        costs: Costs,
    ) -> None:
        """`models` may say where the proposer and the segmenter are now."""
        if mode not in MODES:
            raise SettingsError(f"--priors cannot be {mode!r}. {suggest(mode, MODES)}")
        if card.priors is None and mode in ("cache", "live"):
            raise SettingsError(f"This model takes no priors. Leave out --priors {mode}.")
        self.mode = "none" if card.priors is None else mode
        self._card, self._models, self._machine, self._costs = card, models, machine, costs
        self._hardware = find_hardware(machine)
        self._cache: PriorCache | None = None
        if self.mode == "cache" or (
            self.mode == "auto" and card.priors and card.priors.id in [one.id for one in list_variants(cache)]
        ):
            self._cache = card.open_priors(cache)

    def __call__(self, images: Sequence[Image], paths: Sequence[Path | None]) -> list[Priors]:
        """Only an image that is a file of its own can be in a cache."""
        if self.mode == "none":
            self._costs.priors["none"] += len(images)
            return [no_priors(len(self._card.classes), self._card.embedding_width)] * len(images)
        with self._costs.timing("priors"):
            cached = list(map(self._cached, paths))
        missing = [image for image, priors in zip(images, cached, strict=True) if priors is None]
        self._costs.priors.update(cached=len(images) - len(missing), live=len(missing))
        if not missing:
            return [priors for priors in cached if priors is not None]
        maker, hardware = self._maker, self._hardware
        with self._costs.timing("priors"):
            if hardware.device.type == "cpu" and all(paths):  # as in precompute, so that files get the same bits
                with model_threads(hardware) as pool:
                    made = iter([priors for (priors,) in pool.map(maker, ([image] for image in missing))])
            else:
                made = iter(maker(missing))
        return [next(made) if priors is None else priors for priors in cached]

    def _cached(self, path: Path | None) -> Priors | None:
        if self._cache is not None and path is not None and (key := image_key(path)) in self._cache:
            return self._cache[key]
        if self.mode == "cache":
            raise CacheError(
                f"{path or 'A video frame, or an image in memory,'} is not in the cache. Run `damm precompute` on "
                "it, or give --priors auto."
            )
        return None

    @cached_property
    def _maker(self) -> PriorMaker:
        variant = self._card.priors
        assert variant is not None
        log.info("Computing priors with %s; --priors none is faster and less accurate.", variant.describe())
        with self._costs.timing("loading"):
            maker = self._make(variant, pinned=False)
            if maker.variant.id != variant.id:  # the hub's model may have moved on
                maker = self._make(variant, pinned=True)
            self._card.require_own_priors(maker.variant)
            maker.proposer  # noqa: B018
            if variant.segmenter.model != NO_SEGMENTER:
                maker.segmenter  # noqa: B018
        return maker

    def _make(self, variant: Variant, pinned: bool) -> PriorMaker:
        from ...pipeline.prior_maker import PriorMaker  # a cache needs none of its libraries

        sections = variant.model_dump(include=PRIOR_SECTIONS)
        for role, given in self._models.items():
            name, commit = sections[role]["model"], getattr(variant, f"{role}_source").commit
            sections[role]["model"] = given or (f"{name.partition('@')[0]}@{commit}" if pinned and commit else name)
        settings = Settings.model_validate(sections | {"machine": self._machine})
        suggested = {name: phrases[0] for name, phrases in zip(variant.classes, variant.phrases, strict=True)}
        return PriorMaker(variant.classes, settings, suggested)
