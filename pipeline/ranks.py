"""The processes that share a job. They meet in a store, so exchanging a few numbers needs no process group."""

import json
import os
import time
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from torch.distributed import DistError, PrefixStore, Store  # pyright: ignore[reportPrivateImportUsage]
from torch.distributed.rendezvous import rendezvous

from ..configs.errors import DammError, first_line

PATIENCE = timedelta(minutes=30)


class Ranks:
    """Without a store, a process on its own."""

    def __init__(self, store: Store | None = None, own: int = 0, count: int = 1) -> None:
        self.store, self.own, self.count, self._rounds = store, own, count, 0

    @classmethod
    def launched(cls) -> Ranks:
        """Those that torchrun or `accelerate launch` started."""
        return cls() if os.environ.get("WORLD_SIZE", "1") == "1" else _meet()

    @property
    def is_first(self) -> bool:
        return self.own == 0

    def gather(self, value: Any) -> list[Any]:
        """Waits for every rank, for as long as it takes, and gives each one's JSON value."""
        store = self.store
        if store is None:
            return [value]
        self._rounds += 1
        keys = [f"{self._rounds}/{rank}" for rank in range(self.count)]
        try:
            store.set(keys[self.own], json.dumps(value))
            while not store.check(keys):
                time.sleep(0.02)  # the store's own wait would not hear a signal
            values = [json.loads(store.get(key)) for key in keys]
            store.set(f"{keys[self.own]}/read", "")
            if self.is_first:  # it may host the store
                store.wait([f"{key}/read" for key in keys])
        except DistError as error:
            raise lost_ranks(error) from None
        return values

    def require_one_job(self, job: Any, folder: Path, option: str) -> None:
        """`job` is JSON that describes the work, and `folder` one that the first rank has made."""
        jobs = self.gather(job)
        if any(other != jobs[0] for other in jobs):
            raise DammError("The ranks differ in their images, models, settings or precision. Give them the same ones.")
        if not all(self.gather(folder.is_dir())):
            raise DammError(f"Not every machine sees the first rank's {folder}. Give {option} on a shared disk.")


def lost_ranks(error: Exception) -> DammError:
    return DammError(f"Lost the other ranks ({first_line(error)}). Run the same command again.")


@cache
def _meet() -> Ranks:
    try:
        store, own, count = next(rendezvous("env://", timeout=PATIENCE))
    except (ValueError, DistError) as error:
        raise DammError(
            f"WORLD_SIZE is set, but the other ranks cannot be reached ({first_line(error)}). "
            "Start them with torchrun, or unset it."
        ) from None
    # torchrun keeps its store when it restarts the ranks.
    return Ranks(PrefixStore(f"damm/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store), own, count)
