"""Ranks that exchange tensors, through accelerate. A process on its own is a team too, and exchanges nothing."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor
from torch.distributed import PrefixStore  # pyright: ignore[reportPrivateImportUsage]

from ..pipeline.hardware import is_out_of_memory
from ..pipeline.ranks import PATIENCE, Ranks, lost_ranks


class Team:
    """A context manager. After a failure the program leaves without taking leave, which could wait for ever."""

    def __init__(self, ranks: Ranks | None = None, device: torch.device | None = None) -> None:
        self.ranks, self._device = ranks or Ranks(), device or torch.device("cpu")
        self.own, self.count, self.is_first = self.ranks.own, self.ranks.count, self.ranks.is_first
        if self.count > 1:
            with _explaining_loss():
                _join(self.ranks, self._device)

    def __enter__(self) -> Self:
        atexit.unregister(_leave)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self.count > 1 and failure is None:
            atexit.register(_leave)

    def add_up(self, tensors: list[Tensor]) -> None:
        """Turns each dense float32 tensor into its sum over the ranks, in one exchange and without a host read."""
        if self.count == 1:
            return
        from accelerate.utils import reduce

        # In the order of memory, so that channels-last tensors need no reshuffling.
        flat = [tensor.as_strided((tensor.numel(),), (1,)) for tensor in tensors]
        with _explaining_loss():
            total = reduce(torch.cat(flat), "sum")
        assert isinstance(total, Tensor)
        copy_all(flat, total)

    def any(self, flag: bool) -> bool:
        if self.count == 1:
            return flag
        self.add_up([votes := torch.full((), float(flag), device=self._device)])
        return bool(votes)

    def collect[Value](self, value: Value) -> list[Value]:
        """Every rank's, in order."""
        if self.count == 1:
            return [value]
        from accelerate.utils import gather_object

        with _explaining_loss():
            return gather_object([value])


def copy_all(vectors: list[Tensor], joined: Tensor) -> None:
    """Undoes `torch.cat`, in place and in one kernel."""
    torch._foreach_copy_(vectors, joined.split([len(one) for one in vectors]))  # pyright: ignore[reportPrivateImportUsage]


def _join(ranks: Ranks, device: torch.device) -> None:
    from accelerate import PartialState
    from accelerate.utils import check_cuda_p2p_ib_support

    assert ranks.store is not None
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(device)  # or it would go by the local rank, whatever --device says
    os.environ.setdefault("LOCAL_RANK", "0")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        if not check_cuda_p2p_ib_support():  # as `accelerate launch` does for old GeForce drivers
            os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
    group = {"store": PrefixStore("group", ranks.store), "rank": ranks.own, "world_size": ranks.count}
    PartialState(cpu=device.type == "cpu", timeout=PATIENCE, **group)


def _leave() -> None:
    from accelerate import PartialState

    PartialState().destroy_process_group()


@contextmanager
def _explaining_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Gloo's have no type of their own
        if is_out_of_memory(error):
            raise
        raise lost_ranks(error) from None
