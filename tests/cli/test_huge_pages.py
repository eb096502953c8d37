import os
import subprocess
import sys

import pytest

from damm.cli.huge_pages import KERNEL_SUPPORT

# Prints the kernel's flags for the memory of a tensor that is made after a command has started.
PROGRAM = r"""
import contextlib, io, re
from damm.cli.main import main

with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    main()
import torch

tensor = torch.empty(2**24)
areas = re.findall(r"^(\w+)-(\w+) .*?VmFlags:(.*?)$", open("/proc/self/smaps").read(), re.M | re.S)
print(*(flags for start, end, flags in areas if int(start, 16) <= tensor.data_ptr() < int(end, 16)))
"""


@pytest.mark.skipif(not KERNEL_SUPPORT.exists(), reason="needs Linux with transparent huge pages")
@pytest.mark.parametrize(("given", "is_huge"), [({}, True), ({"THP_MEM_ALLOC_ENABLE": "0"}, False)])
def test_commands_ask_for_huge_pages_unless_told_not_to(given, is_huge):
    environment = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"} | given
    flags = subprocess.check_output([sys.executable, "-c", PROGRAM, "--help"], env=environment, text=True).split()
    assert "rd" in flags and ("hg" in flags) == is_huge
