"""Counts the calls that would make the host wait for a GPU. It works on a CPU too, where they cost nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class _Transfers(TorchFunctionMode):
    def __init__(self, reads: list[str]) -> None:
        super().__init__()
        self.reads = reads

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.cpu, Tensor.tolist):
            self.reads.append(function.__name__)
        return function(*args, **kwargs or {})


class _Operators(TorchDispatchMode):
    """Those whose result, or its shape, is a number from the device. It sees the backward pass too."""

    def __init__(self, reads: list[str]) -> None:
        super().__init__()
        self.reads = reads

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))
        if waits:
            self.reads.append(operator.overloadpacket.__name__)
        return operator(*args, **kwargs or {})


@contextmanager
def host_reads() -> Iterator[list[str]]:
    """Yields a list that gets the name of each such call."""
    reads: list[str] = []
    with _Transfers(reads), _Operators(reads):
        yield reads
