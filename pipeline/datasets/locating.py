"""Finding the images that a label file names, wherever below the dataset's folder they lie."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from .drafts import Draft, DraftImage
from .files import FileError
from .folders import Folder, fold, parts_of, split_named, stem_of
from .images import IMAGE_SUFFIXES
from .limits import MAX_FOLDER_DEPTH, MAX_NAME_LENGTH

Candidate = tuple[Folder, str]
Tail = tuple[str, ...]  # the last folders of a path

_VOC_MASKS = ("segmentationclass", "segmentationobject")  # their files have the same stems as the images


def image_paths(*folders: Folder) -> list[str]:
    return [f"{folder.path}{os.sep}{name}" for folder in folders for name in folder.names(IMAGE_SUFFIXES)]


def unlabelled_draft(paths: Sequence[str]) -> Draft:
    draft = Draft()
    draft.labelled, draft.images = False, [DraftImage(path) for path in paths]
    return draft


class ImageFinder:
    def __init__(self, root: Folder, *, by_stem: bool = False) -> None:
        self._root, self._by_stem = root, by_stem
        self._split_of = cache(lambda folder: folder.split_below(root))
        self._index = cache(self._build_index)
        self._best_tail = cache(lambda folders: next((tail for tail in _tails(folders) if tail in self._folders), ()))
        self._folders: dict[Tail, list[Folder]] = defaultdict(list)  # under every tail of their path, even ()
        self._emptied: set[str | None] = set()  # splits whose folder is there, with nothing in it
        for folder in root.everything():
            if not folder.names([""]) and not folder.children:
                self._emptied.add(self._split_of(folder))
            elif folder.names(IMAGE_SUFFIXES) and not (by_stem and folder.name in _VOC_MASKS):
                for tail in _tails(folder.path.parts):
                    self._folders[tail].append(folder)

    def find(self, names: Sequence[str], listed_in: Path, split: str) -> list[str]:
        """A path for each name. One that is nowhere gets the path that it should have had."""
        if any(len(name) > MAX_NAME_LENGTH or "\0" in name or not parts_of(name) for name in names):
            raise FileError(listed_in, f"an image's name is empty, invalid or over {MAX_NAME_LENGTH} characters long")
        found = [self._candidates(name) for name in names]
        # Splits often number their images alike, so one that has a folder does not borrow from another's.
        has_folder = split in self._emptied or any(self._split_of(one[0]) == split for some in found for one in some)
        paths = [
            self._choose(name, candidates, listed_in, split, has_folder)
            for name, candidates in zip(names, found, strict=True)
        ]
        if all(paths):
            return list(filter(None, paths))
        homes = {fold(Path(home).name): Path(home) for home in dict.fromkeys(map(os.path.dirname, filter(None, paths)))}
        return [path or self._expected(name, listed_in, homes) for name, path in zip(names, paths, strict=True)]

    def _candidates(self, name: str) -> list[Candidate]:
        """The files of that name in the folders that fit its path best. One in another camera's is another picture."""
        *folders, file = parts_of(name)
        return self._index(self._best_tail(tuple(folders))).get(fold(file), [])

    def _build_index(self, tail: Tail) -> dict[str, list[Candidate]]:
        index = defaultdict(list)
        for folder in self._folders.get(tail, ()):
            for name in folder.names(IMAGE_SUFFIXES):
                index[fold(stem_of(name) if self._by_stem else name)].append((folder, name))
        return index

    def _expected(self, name: str, listed_in: Path, homes: dict[str, Path]) -> str:
        """Where a missing image belongs, going by the `homes` of those that were found. Never another image's path."""
        *folders, file = parts_of(name + (".jpg" if self._by_stem else ""))
        as_written = listed_in.parent.joinpath(*folders)
        if folders and as_written.is_dir():
            return os.path.normpath(as_written / file)
        home = homes.get(fold(folders[-1]) if folders else "") or next(iter(homes.values()), listed_in.parent)
        return str(as_written / file if (home / file).exists() else home / file)

    def _choose(self, name: str, found: list[Candidate], listed_in: Path, split: str, has_folder: bool) -> str | None:
        wanted = parts_of(name)[:-1]
        if not wanted and len(found) == 1 and self._split_of(found[0][0]) in (split, None):
            return f"{found[0][0].path}{os.sep}{found[0][1]}"  # the usual case, with nothing to weigh
        if wanted or not found:
            for base in (listed_in.parent, self._root.path):
                if (literal := base / name).is_file():
                    return os.path.normpath(literal)

        def is_foreign(folder: Folder) -> bool:
            own = self._split_of(folder)
            return has_folder and own not in (split, None) and own != split_named(*wanted)

        def rank(candidate: Candidate) -> tuple[int, ...]:
            folder, file = candidate
            return (
                self._split_of(folder) == split,
                len(os.path.commonpath([folder.path, listed_in])),
                "image" in fold(os.path.relpath(folder.path, self._root.path)),
                name.endswith(stem_of(file) if self._by_stem else file),
            )

        found = [one for one in found if not is_foreign(one[0])]
        if len(found) > 1:
            found.sort(key=rank, reverse=True)
            if rank(found[0]) == rank(found[1]):
                first, second = (folder.path / file for folder, file in found[:2])
                raise FileError(listed_in, f"{name!r} may be {first} or {second}; move one of them out of the dataset")
        return f"{found[0][0].path}{os.sep}{found[0][1]}" if found else None


def _tails(parts: Sequence[str]) -> Iterator[Tail]:
    """Longest first."""
    folded = tuple(map(fold, parts[-MAX_FOLDER_DEPTH:]))
    return (folded[start:] for start in range(len(folded) + 1))
