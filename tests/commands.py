"""Running a command in this process."""

import json
import sys

from typer.testing import CliRunner

from damm.cli.main import app

_LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *_LOOPBACK]


def damm(*arguments, status=0):
    """What it printed, parsed if it was asked for --json."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def damm_json(*arguments, status=0):
    return damm(*arguments, "--json", status=status)
