"""Running a command in this process."""

import json

from typer.testing import CliRunner

from damm.cli.main import app


def damm(*arguments, status=0):
    """What it printed, parsed if it was asked for --json."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def damm_json(*arguments, status=0):
    return damm(*arguments, "--json", status=status)
