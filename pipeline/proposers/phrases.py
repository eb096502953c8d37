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
    spellings = {name.casefold(): name for name in classes}
    chosen: dict[str, Sequence[str]] = {name: [suggested.get(name) or name] for name in classes}
    for name, phrases in given.items():
        if name.casefold() not in spellings:
            raise SettingsError(f"There is a prompt for {name!r}, which is not a class. {suggest(name, classes)}")
        chosen[name if name in chosen else spellings[name.casefold()]] = phrases
    return {name: tuple(dict.fromkeys(map(plain, phrases))) for name, phrases in chosen.items()}
