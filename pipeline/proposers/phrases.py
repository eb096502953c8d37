"""The phrases that stand for each class."""

from collections.abc import Mapping, Sequence

from ...configs.errors import SettingsError
from ...configs.spelling import suggest


def plain(text: str) -> str:
    """Lower case, without the marks that Grounding DINO takes for the end of a phrase."""
    return " ".join(text.lower().translate(str.maketrans("_.?", "   ")).split())


def choose_phrases(
    classes: Sequence[str], suggested: Mapping[str, str], given: Mapping[str, Sequence[str]]
) -> dict[str, tuple[str, ...]]:
    """Class -> phrases: the user's, or else the benchmark's, or else the class's own name."""
    for name in given:
        if name not in classes:
            raise SettingsError(f"There is a prompt for {name!r}, which is not a class. {suggest(name, classes)}")
    chosen = {name: given.get(name) or [suggested.get(name) or name] for name in classes}
    return {name: tuple(dict.fromkeys(map(plain, phrases))) for name, phrases in chosen.items()}
