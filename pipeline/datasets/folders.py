"""Folders as archives leave them: nested, doubled, in any letter case and with macOS's litter."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from ...configs.errors import DammError, DatasetError
from .limits import MAX_FOLDER_DEPTH, SEARCH_DEPTH

OUTPUT_FOLDER = Path("runs")
SPLIT_NAMES = ("train", "val", "test")

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testdev", "testset"), "test"),
}


def fold(name: str) -> str:
    """A name without its letter case, and with accents spelt one way."""
    return unicodedata.normalize("NFC", name).casefold()


def stem_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def parts_of(path: str) -> list[str]:
    """The parts of a path that was written on any system."""
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def split_named(*names: str) -> str | None:
    """The split that the last word to name one stands for, as in `instances_val2017` or `DETRAC-Test-XML`."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", " ".join(names))
    return next((_SPLIT_OF_WORD[word] for word in map(str.lower, reversed(words)) if word in _SPLIT_OF_WORD), None)


def is_read_with(path: Path, folder: Path) -> bool:
    """Whether a search of `folder` reaches `path`. It passes our own output folder by."""
    path, folder, unread = path.resolve(), folder.resolve(), OUTPUT_FOLDER.resolve()
    return path.is_relative_to(folder) and (folder.is_relative_to(unread) or not path.is_relative_to(unread))


def require_outside(out: Path, folders: Iterable[Path]) -> None:
    for folder in folders:
        if is_read_with(out, folder):
            raise DammError(
                f"Files in {out} would become part of the dataset in {folder.resolve()}. "
                f"Give an --out outside it, or under {OUTPUT_FOLDER}/."
            )


class Folder:
    """A folder that is listed at most once, however many formats look into it."""

    def __init__(self, path: Path, known: dict[Path, Folder] | None = None) -> None:
        self.path, self.name = path, fold(path.name)
        self._known = {} if known is None else known
        self._known[path] = self

    def at(self, path: Path) -> Folder:
        return self._known.get(path) or Folder(path, self._known)

    @property
    def parent(self) -> Folder:
        return self.at(self.path.parent)

    def names(self, suffixes: Collection[str]) -> list[str]:
        """The names of the files here that have one of these lower-case suffixes, sorted."""
        endings = tuple(suffixes)
        return [name for name in self._listing[0] if name.lower().endswith(endings)]

    def files(self, *suffixes: str) -> list[Path]:
        return [self.path / name for name in self.names(suffixes)]

    def file(self, name: str) -> Path | None:
        found = self._files_by_name.get(name) or self._files_by_name.get(fold(name))
        return self.path / found if found else None

    def child(self, name: str) -> Folder | None:
        """The subfolder of that name, or the inner one where unzipping has doubled it."""
        child = self._children_by_name.get(name) or self._children_by_name.get(fold(name))
        if child and not child._listing[0] and [inner.name for inner in child.children] == [child.name]:
            return child.children[0]
        return child

    def descend(self, parts: Iterable[str]) -> Folder | None:
        folder = self
        for part in parts:
            folder = folder.parent if part == ".." else folder.child(part) or (fold(part) == folder.name and folder)
            if not folder:
                return None
        return folder

    @cached_property
    def nearby(self) -> list[Folder]:
        """This folder and those within SEARCH_DEPTH levels below it, shallowest first."""
        return [folder for _, folder in self._walk(SEARCH_DEPTH)]

    def everything(self) -> Iterator[Folder]:
        for depth, folder in self._walk(MAX_FOLDER_DEPTH + 1):
            if depth > MAX_FOLDER_DEPTH:
                raise DatasetError(f"{folder.path} is more than {MAX_FOLDER_DEPTH} folders deep; move it up or away")
            yield folder

    def split_below(self, root: Folder) -> str | None:
        """The split that the path from `root` to this folder names."""
        return split_named(*Path(os.path.relpath(self.path, root.path)).parts)

    @cached_property
    def children(self) -> list[Folder]:
        paths, our_output = (self.path / name for name in self._listing[1]), OUTPUT_FOLDER.resolve()
        return [self.at(path) for path in paths if path != our_output]

    def _walk(self, levels: int) -> Iterator[tuple[int, Folder]]:
        level, seen = [self], set()
        for depth in range(levels + 1):
            below = []
            for folder in level:
                if folder._target not in seen:  # links may loop
                    seen.add(folder._target)
                    yield depth, folder
                    below += folder.children if depth < levels else []
            level = below

    @cached_property
    def _target(self) -> str:
        return os.path.realpath(self.path)

    @cached_property
    def _listing(self) -> tuple[list[str], list[str]]:
        files, folders = [], []
        try:
            with os.scandir(self.path) as entries:
                for entry in entries:
                    if not entry.name.startswith(".") and entry.name not in ("__MACOSX", "lost+found"):
                        (folders if entry.is_dir() else files).append(entry.name)
        except FileNotFoundError, NotADirectoryError:
            pass  # an image list may name a folder that is gone; its images are reported one by one
        except OSError as error:
            if self.path.is_relative_to(next(iter(self._known))):  # folders around the dataset may well be closed
                raise DatasetError(f"{self.path} cannot be listed ({error.strerror}); check its permissions") from error
        return sorted(files), sorted(folders)

    @cached_property
    def _files_by_name(self) -> dict[str, str]:
        return {fold(name): name for name in self._listing[0]} | {name: name for name in self._listing[0]}

    @cached_property
    def _children_by_name(self) -> dict[str, Folder]:
        return {child.name: child for child in self.children} | {child.path.name: child for child in self.children}
