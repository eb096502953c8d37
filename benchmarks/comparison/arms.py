"""The arms and their named sets, from YAML files and the command line."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, ValidationError

from damm.configs.errors import SettingsError
from damm.configs.loading import parse_assignments
from damm.configs.settings import Section
from damm.configs.settings.fields import Text
from damm.configs.spelling import suggest
from damm.configs.text_yaml import null_to_none, parse_yaml, read_text

BUILT_IN = Path(__file__).with_name("sets.yaml")
_NAME = re.compile(r"\w[\w.+-]{0,59}", re.ASCII)  # it becomes part of a file's name


class Claim(Section):
    source: Text
    theirs: float  # the paper's AP for this arm
    baseline: float  # and for the model that stands where our default does


class Arm(Section):
    kind: Literal["damm", "priors", "rt-detr", "fine-tuned"] = "damm"
    preset: Text | None = None
    settings: dict[str, Any] = Field(default_factory=dict)  # by `section.key`
    model: Text | None = None  # fine-tuned: a hub name or folder; the proposer
    own_size: bool = False  # fine-tuned: the input size of its own processor, unless the arm has `input.size`
    transformers: dict[str, str] = Field(default_factory=dict)  # rivals: changes to the model's config, as YAML
    optional: bool = False  # left out, with a note, if its model cannot be had
    sees: Text | None = None  # what of the prior reaches the network
    claim: Claim | None = None

    @property
    def is_rival(self) -> bool:
        return self.kind in ("rt-detr", "fine-tuned")


class ArmSet(Section):
    arms: tuple[Text, ...]
    seeds: PositiveInt = 1


class _File(Section):
    arms: dict[str, dict[str, Any]] = Field(default_factory=dict)
    sets: dict[str, ArmSet] = Field(default_factory=dict)


class Catalogue:
    def __init__(self) -> None:
        self.arms: dict[str, Arm] = {}
        self.sets: dict[str, ArmSet] = {}
        self.read(BUILT_IN)

    def read(self, path: Path) -> list[str]:
        """Adds a file's arms and sets, and returns the names of its arms."""
        file = _validated(_File, parse_yaml(read_text(path), str(path)), str(path))
        for name, fields in file.arms.items():
            self._add(name, fields, f"{path}, arm {name}")
        for name, group in file.sets.items():
            for member in group.arms:
                self._require(member, f"{path}, set {name}")
            self._require_new(name, f"{path}, set {name}")
            self.sets[name] = group
        return list(file.arms)

    def parse(self, text: str) -> str:
        """Adds an arm such as `slow like=rt-detr train.learning_rate=1e-4`, and returns its name."""
        try:
            name, *assignments = shlex.split(text)
        except ValueError:
            raise SettingsError(f"Cannot read --arm {text!r}. Write it as 'NAME section.key=value ...'.") from None
        fields: dict[str, Any] = {"settings": {}, "transformers": {}}
        for key, value in parse_assignments(assignments).items():
            if key.startswith("transformers."):
                fields["transformers"][key.removeprefix("transformers.")] = str(value)
            else:
                (fields["settings"] if "." in key else fields)[key] = value
        self._add(name, fields, f"--arm {name}")
        return name

    def choose(self, names: Sequence[str]) -> dict[str, int]:
        """The arms that these sets and arms stand for, in order, each with the most seeds that any asks of it."""
        seeds: dict[str, int] = {}
        for name in names:
            self._require(name, "The command line")
            group = self.sets.get(name)
            for arm, count in (self.choose(group.arms) if group else {name: 1}).items():
                seeds[arm] = max(count, seeds.get(arm, 1), group.seeds if group else 1)
        return seeds

    def _add(self, name: str, fields: dict[str, Any], origin: str) -> None:
        self._require_new(name, origin)
        like = fields.pop("like", None)
        if like is not None and str(like) not in self.arms:
            raise SettingsError(f"{origin}: no arm {like!r} comes before it. {suggest(str(like), self.arms)}")
        arm = _validated(Arm, fields, origin)
        parent = Arm() if like is None else self.arms[like]
        self.arms[name] = arm = Arm.model_validate(
            parent.model_dump(exclude={"claim", "sees"})
            | arm.model_dump(exclude_unset=True)
            | ({"own_size": False} if "input.size" in arm.settings else {})
            | {"settings": parent.settings | {key: null_to_none(value) for key, value in arm.settings.items()}}
            | {"transformers": parent.transformers | arm.transformers}
        )
        if ((arm.model or arm.own_size) and arm.kind != "fine-tuned") or (arm.transformers and not arm.is_rival):
            raise SettingsError(f"{origin}: `model`, `own_size` and `transformers` are only for rivals that read them.")

    def _require(self, name: str, origin: str) -> None:
        known = [*self.sets, *self.arms]
        if name not in known:
            raise SettingsError(f"{origin}: there is no set or arm {name!r}. {suggest(name, known)}")

    def _require_new(self, name: str, origin: str) -> None:
        if not _NAME.fullmatch(name):
            raise SettingsError(f"{origin}: begin with a name of up to 60 letters, digits, dots and dashes.")
        if name in self.arms or name in self.sets:
            raise SettingsError(f"{origin}: that name is taken. Give another, and `like={name}` to start from it.")


def _validated(kind: type[Section], fields: Any, origin: str) -> Any:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its content"
        raise SettingsError(f"{origin}, {place}: {first['msg']}. See docs/comparing.md.") from None
