"""Spares a CPU the page faults of every large tensor, whose memory the system hands out afresh each time."""

import os
from pathlib import Path

KERNEL_SUPPORT = Path("/sys/kernel/mm/transparent_hugepage")


def use_huge_pages() -> None:
    """torch reads this switch at its first allocation, and warns if the kernel cannot follow it."""
    if KERNEL_SUPPORT.exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
