"""The ways in which a cache's priors were made, and choosing among them."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from ..configs.errors import CacheError, refuse_newer
from ..configs.json_depth import load_json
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

_ROLES = ("proposer", "segmenter")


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

    def differences(self, other: Variant) -> list[str]:
        """What `describe` would not show of why `other` is not this variant."""
        phrases = [" or ".join(alternatives) for alternatives in self.phrases]
        reasons = [] if self.phrases == other.phrases else [f"its phrases were {phrases}"]
        for role in _ROLES:
            ours, theirs = getattr(self, f"{role}_source"), getattr(other, f"{role}_source")
            if ours.digest != theirs.digest:
                name = getattr(self, role).model.partition("@")[0]
                reasons.append(f"its {role} was {name}@{ours.commit}" if ours.commit else f"its {role}'s files differ")
            if ours.revision != theirs.revision:
                reasons.append(f"another version of damm ran its {role}")
        return reasons

    def without_paths(self) -> Self:
        """For what is sent to others: a local model keeps its name alone. Its digest still says which one it was."""
        sections = {}
        for role in _ROLES:
            if getattr(self, f"{role}_source").commit is None:  # the name cannot tell: `clients/acme` may be a folder
                name = PureWindowsPath(getattr(self, role).model).name  # which takes either kind of slash
                sections[role] = getattr(self, role).model_copy(update={"model": name or role})
        return self.model_copy(update=sections)

    def describe(self) -> str:
        changed = self.model_dump(include=PRIOR_SECTIONS, exclude_defaults=True)
        details = [f"{name}={', '.join(phrases)}" for name, phrases in self.proposer.prompts.items()]
        details += [
            f"{name}.{key}={value}"
            for name in changed
            for key, value in changed[name].items()
            if key not in ("model", "prompts")
        ]
        parts = [f"{self.proposer.model} + {self.segmenter.model}", f"classes {','.join(self.classes)}", *details]
        return f"{self.id} ({'; '.join(parts)})"


def fingerprint(**facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def list_variants(cache: Path) -> list[Variant]:
    return [variant for path in sorted(cache.glob(f"polygons-*/{MANIFEST}")) if (variant := _read_manifest(path))]


def _read_manifest(path: Path) -> Variant | None:
    try:
        fields = load_json(path.read_bytes())
        refuse_newer(fields, FORMAT_VERSION, path, CacheError)
        return Variant.model_validate(fields)
    except ValueError, KeyError, TypeError:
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
        raise CacheError(f"{cache} holds several kinds of priors. Pick one with --variant ID:{listing}")
    raise CacheError(f"{cache} holds no such priors. Run `damm precompute` with these options, or use:{listing}")
