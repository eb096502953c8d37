"""The ways in which a cache's priors were made, and choosing among them."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..configs.errors import CacheError
from ..configs.settings import (
    PRIOR_SECTIONS,
    Phrases,
    PolygonSettings,
    ProposerSettings,
    Section,
    SegmenterSettings,
    Settings,
    TilingSettings,
)
from ..configs.spelling import same_names

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "variant.json"


class Source(Section):
    """Exactly which model ran, so that its priors can be made again."""

    digest: str  # of its files
    commit: str | None = None  # on the hub
    revision: int  # of our own algorithm around it


class Variant(Section):
    format_version: int = FORMAT_VERSION
    id: str  # the polygons' fingerprint, which covers the proposals' too
    proposals_id: str
    classes: tuple[str, ...]
    phrases: tuple[Phrases, ...]  # what the proposer was asked, class by class
    proposer: ProposerSettings
    tiling: TilingSettings
    segmenter: SegmenterSettings
    polygons: PolygonSettings
    proposer_source: Source
    segmenter_source: Source

    def proposals_folder(self, cache: Path) -> Path:
        return cache / f"proposals-{self.proposals_id}"

    def polygons_folder(self, cache: Path) -> Path:
        return cache / f"polygons-{self.id}"

    def differences(self, other: "Variant") -> list[str]:
        """What `describe` would not show of why `other` is not this variant."""
        phrases = [" or ".join(alternatives) for alternatives in self.phrases]
        reasons = [] if self.phrases == other.phrases else [f"its phrases were {phrases}"]
        for role in ("proposer", "segmenter"):
            ours, theirs = getattr(self, f"{role}_source"), getattr(other, f"{role}_source")
            if ours.digest != theirs.digest:
                name = getattr(self, role).model.partition("@")[0]
                reasons.append(f"its {role} was {name}@{ours.commit}" if ours.commit else f"its {role}'s files differ")
            if ours.revision != theirs.revision:
                reasons.append(f"another version of damm ran its {role}")
        return reasons

    def describe(self) -> str:
        changed = self.model_dump(include=PRIOR_SECTIONS, exclude_defaults=True)
        details = [
            f"{name}.{key}={value}" for name in changed for key, value in changed[name].items() if key != "model"
        ]
        parts = [f"{self.proposer.model} + {self.segmenter.model}", f"classes {','.join(self.classes)}", *details]
        return f"{self.id} ({'; '.join(parts)})"


def fingerprint(**facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def list_variants(cache: Path) -> list[Variant]:
    return [variant for path in sorted(cache.glob(f"polygons-*/{MANIFEST}")) if (variant := _read_manifest(path))]


def _read_manifest(path: Path) -> Variant | None:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise CacheError(f"{path} was written by a newer damm. Upgrade to read it.")
        return Variant.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        log.warning("%s is damaged. Run the same `damm precompute` again to rewrite it.", path)
        return None


def choose_variant(
    cache: Path, settings: Settings | None = None, classes: Sequence[str] | None = None, variant_id: str | None = None
) -> Variant:
    """The one variant that fits whatever the caller stated; settings left at their defaults rule nothing out."""
    variants = list_variants(cache)
    if not variants:
        raise CacheError(f"There are no priors in {cache}. Run `damm precompute` first, or give --cache.")
    stated = settings.model_dump(include=PRIOR_SECTIONS, exclude_unset=True) if settings else {}
    fitting = [
        variant
        for variant in variants
        if variant.id.startswith(variant_id or "")
        and (classes is None or same_names(classes, variant.classes))
        and all(getattr(getattr(variant, name), key) == value for name in stated for key, value in stated[name].items())
    ]
    if len(fitting) == 1:
        return fitting[0]
    listing = "".join(f"\n  {variant.describe()}" for variant in fitting or variants)
    if fitting:
        raise CacheError(f"{cache} holds several kinds of priors. Pick one with --proposer or --variant ID:{listing}")
    raise CacheError(f"{cache} holds no such priors. Run `damm precompute` with these options, or use:{listing}")
