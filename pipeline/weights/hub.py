"""Files from the Hugging Face hub, which is asked only for what is not here yet.

Each finished download is recorded as a ref of our own in the hub client's cache. The client's `main` would not do:
it moves before the files arrive, and any other program may move it.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

from huggingface_hub import constants, model_info, snapshot_download

_PATIENCE = 10  # seconds, for a firewall that drops packets without a word
_LONGEST_TIMEOUT = 86_400  # seconds; mirrors ask for decades, and the client crashes on more than 24 days


def snapshot(name: str, formats: Sequence[str], extras: Sequence[str] = (), *, update: bool = False) -> Path:
    """The folder of `NAME` or `NAME@REVISION`, with its files in the first of `formats` that it has, and `extras`.

    Raises the hub client's own errors.
    """
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT)
    repository, _, revision = name.partition("@")
    revision = revision or "main"
    ref = f"damm-{quote(revision, safe='')}"
    find = partial(_find, repository, formats, extras)

    def local(at: str) -> Path | None:
        with suppress(FileNotFoundError):  # the client raises a kind of this for a partial download, too
            return find(at, local_files_only=True)

    if not update and (kept := local(ref)):
        return kept
    try:
        folder = find(str(model_info(repository, revision=revision, timeout=_PATIENCE).sha), local_files_only=False)
        _record(folder, ref)
    except Exception:
        if update or not (folder := local(revision)):  # another program may have downloaded it
            raise
    return folder


def _find(
    repository: str, formats: Sequence[str], extras: Sequence[str], revision: str, local_files_only: bool
) -> Path:
    for pattern in formats:
        patterns = [*extras, pattern]
        found = snapshot_download(
            repository, revision=revision, allow_patterns=patterns, local_files_only=local_files_only
        )
        if any(Path(found).glob(pattern)):
            return Path(found)
    raise FileNotFoundError(f"it has no {' or '.join(formats)}")


def _record(folder: Path, ref: str) -> None:
    """`folder` is `REPOSITORY/snapshots/COMMIT`. Other ranks may be reading the ref."""
    repository = folder.parents[1]
    (repository / "refs").mkdir(exist_ok=True)
    draft = repository / f"{uuid4().hex}.tmp"
    draft.write_text(folder.name)
    draft.replace(repository / "refs" / ref)
