"""Faults in what the user gave us. Each message names the thing, the cause and the way out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class DammError(Exception):
    """The command line prints these as one message, without a traceback."""


class SettingsError(DammError):
    pass


class DatasetError(DammError):
    pass


class ImageError(DatasetError):
    pass


class ResultsError(DammError):
    pass


class CacheError(DammError):
    pass


class ModelError(DammError):
    pass


class RunError(DammError):
    pass


def first_line(error: Exception) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def refuse_closed(path: Path) -> None:
    """Goes before calling a path missing, as one inside a folder that we may not enter looks the same."""
    try:
        path.stat()
    except PermissionError:
        raise DammError(f"{path} lies in a folder that you may not enter. Check its permissions.") from None
    except OSError, ValueError:
        pass


def refuse_newer(fields: Mapping[str, Any], known_version: int, file: object, kind: type[DammError]) -> None:
    """Goes before any other reading of a file's `fields`, which would call a newer format damaged."""
    if fields["format_version"] > known_version:
        raise kind(f"{file} was written by a newer damm. Upgrade to read it.")
