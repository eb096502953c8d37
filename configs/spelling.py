"""Help with misspelt names."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

# What Pascal VOC and street datasets call COCO's classes. Checkpoints use either name.
_SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "pedestrian": "person",
    "people": "person",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them when none is near."""
    names = list(known)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}."


def _letters(name: str) -> str:
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"[\s_-]+", " ", name.casefold()))  # 1-2 is not 12


def find_class(name: str, known: Sequence[str]) -> int | None:
    """The index of the first name that is the same but for case and separators, or else of the first synonym."""
    wanted, *names = map(_letters, (name, *known))
    alike = (index for index, one in enumerate(names) if _SYNONYMS.get(one, one) == _SYNONYMS.get(wanted, wanted))
    return names.index(wanted) if wanted in names else next(alike, None)


def same_names(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whatever their order and letter case."""
    return set(map(str.casefold, first)) == set(map(str.casefold, second))
