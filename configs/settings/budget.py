"""How much of the decoder runs, and the text that says so."""

from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from .fields import PositiveShare, Section, Share

TRAINED = "trained"
_WORDS = {"full": "keep=1", "adaptive": f"{TRAINED},score=0.15"}
_FORMS = (
    "a share such as 0.5, trained, full, adaptive, keep=A/B, drop=A/B/C, score=S, floor=SHARE, start=SHARE or layers=N"
)

_Slashed = BeforeValidator(lambda given: given.split("/") if isinstance(given, str) else given)


class Budget(Section):
    """Each part that is given cuts work. The empty budget runs every query through every layer."""

    start: PositiveShare = 1  # share of the selected queries, and of the places for priors, to start with
    layers: PositiveInt | None = None  # stop after so many
    keep: Annotated[tuple[PositiveShare, ...], _Slashed] = ()  # share of an image's pool left after each layer
    drop: Annotated[tuple[NonNegativeInt, ...], _Slashed] = ()  # queries dropped after each layer, the last included
    score: Annotated[float, Field(ge=0, lt=1)] = 0  # adaptive: a query goes on only while it scores this much
    floor: Share = 0.15  # share of the pool that `score` always leaves, as a briefly trained model is sure of nothing

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if self.keep and self.drop:
            raise ValueError("give keep or drop, not both")
        if any(later > earlier for earlier, later in pairwise(self.keep)):
            raise ValueError("keep cannot grow, as a pruned query never returns")
        return self

    @classmethod
    def parse(cls, text: str, trained: Budget) -> Self:
        """From parts joined by commas, such as `trained,score=0.05`. Raises ValueError."""
        parts: dict[str, Any] = {}
        spelled_out = ",".join(_WORDS.get(word, word) for word in map(str.strip, text.split(",")))
        for part in spelled_out.split(","):
            name, equals, value = part.partition("=")
            if part == TRAINED:
                given = trained.model_dump(exclude_defaults=True)
            elif equals and name in cls.model_fields:
                given = {name: value}
            elif not equals and part[:1] in set("01."):
                given = {"keep": part}
            else:
                raise ValueError(f"{part!r} is not {_FORMS}")
            if repeated := given.keys() & parts.keys():
                raise ValueError(f"{repeated.pop()} is given twice; join a schedule's steps with /, as in 0.5/0.25")
            parts |= given
        return cls.model_validate(parts)

    def left_after(self, layer: int) -> tuple[float, int]:
        """Of a pool of N queries, share * N - count outlast this layer. The last share holds from there on."""
        return (1, *self.keep)[: layer + 2][-1], sum(self.drop[: layer + 1])
