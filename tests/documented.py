"""The code blocks and the commands in the README and the docs."""

import re
import shlex
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parent.parent
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.S | re.M)
_OPERATOR = re.compile(r"[();<>|&]+")
_PROGRAM = re.compile(r"damm|make|benchmarks/\S+\.py")


class Command(NamedTuple):
    before: list[str]  # variables and launchers
    program: str  # damm, make or a benchmark's path
    arguments: list[str]

    def __str__(self):
        return shlex.join([*self.before, self.program, *self.arguments])


def blocks(text, *languages):
    return [body for language, body in _BLOCK.findall(text) if language in languages]


def commands(script):
    """Our own programs' calls in some lines of shell."""
    found = []
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, group in groupby(lexer, lambda word: bool(_OPERATOR.fullmatch(word))):
            words = list(group)
            at = next((at for at, word in enumerate(words) if _PROGRAM.fullmatch(word)), None)
            if at is not None and words[at:] != ["damm"]:
                found.append(Command(words[:at], words[at], words[at + 1 :]))
    return found


def scripts(text):
    """The commands of each shell block."""
    return [commands(body) for body in blocks(text, "sh", "bash", "shell")]


def mentions(text):
    """The commands in running text and in tables, which may leave out their arguments."""
    spans = re.findall(r"`((?:damm|make|python benchmarks/\S+) [^`]*)`", _BLOCK.sub("", text))
    return [command for span in spans for command in commands(span.replace("\n", " "))]


def example_files(text):
    """By name, the YAML blocks that start with a comment such as `# mine.yaml`."""
    return {named[1]: body for body in blocks(text, "yaml") if (named := re.match(r"# (\w+\.yaml)", body))}
