import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import os, signal, sys, time
from functools import partial
from comparison import running

class KilledWhileRead:
    def __reduce__(self):
        return kill, (os.getpid(),), {"padding": bytes(2**20)}  # overfills the pipe, so the parent is still writing

def kill(parent):
    os.kill(parent, signal.SIGTERM)
    time.sleep(0.3)
    return partial(work)

def work():
    time.sleep(20)
    print("not stopped")

if __name__ == "__main__":
    is_killed = sys.argv[1] == "kill"
    running._PROCESSES.set_forkserver_preload([] if is_killed else ["signal_all"])
    with running.as_program():
        list(running._in_processes({"job": KilledWhileRead() if is_killed else work}, 1, 1))
"""


@pytest.mark.parametrize(("how", "status"), [("ctrl-c", 130), ("kill", 143), ("kill all", 143)])
def test_a_stop_while_a_job_starts_reaches_it_and_prints_no_traceback(how, status, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "signal_all.py").write_text(f"import os; os.killpg(0, {status - 128})")
    result = subprocess.run(
        [sys.executable, tmp_path / "program.py", how],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "benchmarks")},
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    said = {line.removeprefix("[job] ") for line in result.stderr.splitlines()}
    assert said == {"Starting job; 0 more to go.", "Stopped. The same command continues from here."}
    assert (result.returncode, result.stdout) == (status, "")
