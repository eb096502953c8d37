"""Where a run's dataset and cache were, so that an export finds them unasked.

It is a file of its own, so that the checkpoint and the report can be shared without these paths.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import PositiveInt

from ...cache.files import write_whole
from ...configs.errors import RunError
from ...configs.json_depth import load_json
from ...configs.settings import Section
from ..run_files import run_folder_of

FILE_NAME = "origin.json"


class Origin(Section):
    dataset: Path
    cache: Path | None = None
    format: str | None = None
    frame_step: PositiveInt | None = None
    limit: PositiveInt | None = None

    def save(self, run: Path) -> None:
        paths = {"dataset": self.dataset.expanduser().absolute(), "cache": self.cache and self.cache.absolute()}
        with suppress(OSError):  # a finished run still reports from a read-only folder
            write_whole(run / FILE_NAME, json.dumps(self.model_dump() | paths, default=str, indent=2))

    @classmethod
    def of(cls, source: Path) -> Self | None:
        """None for a checkpoint on its own, and for a run that was trained from Python."""
        folder = run_folder_of(source)
        if folder is None or not (folder / FILE_NAME).is_file():
            return None
        try:
            return cls.model_validate(load_json((folder / FILE_NAME).read_bytes()))
        except ValueError:
            raise RunError(f"{folder / FILE_NAME} is damaged. Delete it, or give --dataset.") from None
