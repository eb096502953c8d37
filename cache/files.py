"""Writing that survives a kill, and one writer to a folder."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..configs.errors import DammError

_PARTIAL = ".partial"


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which takes the name `path` only once it is whole and on disk."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str) -> None:
    with published(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_partial_files(folder: Path) -> None:
    """Clears what a killed writer left. Only the holder of the folder's lock may call this."""
    for path in folder.glob(f".*{_PARTIAL}"):
        path.unlink()


@contextmanager
def locked(folder: Path, optional: bool = False) -> Iterator[None]:
    """Creates the folder and keeps other writers out. The system drops the lock when its holder dies.

    On a file system without locks, an `optional` one is done without.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0, fallback_to_soft=False)  # a marker file would outlive a kill
    try:
        lock.acquire()
    except Timeout:
        raise DammError(f"Another process holds {lock.lock_file}. Wait for it, or give another folder.") from None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        if not optional:
            raise DammError(f"The file system of {folder} has no locks. Write to a local disk, then copy.") from None
    try:
        yield
    finally:
        lock.release()


def content_key(path: Path) -> str:
    """The first 32 hex digits of the file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
