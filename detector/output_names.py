"""Names for the files that are made from input files."""

import os
from collections.abc import Sequence
from pathlib import Path


def output_names(paths: Sequence[Path]) -> list[Path]:
    """Each absolute path below the folder that they share, without its suffix. `a.jpg` and `A.png` stay apart."""
    shared = os.path.commonpath([path.parent for path in paths]) if paths else ""
    names, taken = [], set()
    for path in paths:
        name, copy = path.relative_to(shared).with_suffix(""), 1
        while str(name).casefold() in taken:
            copy += 1
            name = name.with_name(f"{path.stem}-{copy}")
        taken.add(str(name).casefold())
        names.append(name)
    return names
