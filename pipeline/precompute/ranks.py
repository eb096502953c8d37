"""The processes that torchrun started. They exchange a few numbers, so they need no process group."""

import json
import os
import time
from datetime import timedelta
from itertools import count
from typing import Any

from torch.distributed import DistError
from torch.distributed.rendezvous import rendezvous

from ...configs.errors import DammError, first_line

_rounds = count()


class Ranks:
    def __init__(self) -> None:
        self.own, self.count, self._store = 0, 1, None
        if os.environ.get("WORLD_SIZE", "1") != "1":
            try:
                self._store, self.own, self.count = next(rendezvous("env://", timeout=timedelta(minutes=30)))
            except (ValueError, DistError) as error:
                raise DammError(
                    f"WORLD_SIZE is set, but the other ranks cannot be reached ({first_line(error)}). "
                    "Start them with torchrun, or unset it."
                ) from None

    def gather(self, value: Any) -> list[Any]:
        """Waits for every rank, for as long as it takes, and gives each one's JSON value."""
        store = self._store
        if store is None:
            return [value]
        # torchrun keeps its store when it restarts the ranks.
        name = f"damm/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_rounds)}"
        keys = [f"{name}/{rank}" for rank in range(self.count)]
        try:
            store.set(keys[self.own], json.dumps(value))
            while not store.check(keys):
                time.sleep(0.1)  # the store's own wait would not hear a signal
            values = [json.loads(store.get(key)) for key in keys]
            store.set(f"{keys[self.own]}/read", "")
            if self.own == 0:  # it may host the store
                store.wait([f"{key}/read" for key in keys])
        except DistError as error:
            raise DammError(f"Lost the other ranks ({first_line(error)}). Run the same command again.") from None
        return values
