import subprocess
import sys

import pytest

SCRIPT = """
import torch
from damm.detector.inputs.loading import load_ahead
from damm.pipeline.hardware import Hardware

print("started", flush=True)
with load_ahead(lambda number: number**2, range(4), Hardware(torch.device("cpu"), torch.float32, workers=2)) as loaded:
    print(*loaded)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers are spawned elsewhere")
def test_workers_do_not_run_the_callers_script_again(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["started", "0 1 4 9"], done.stderr
