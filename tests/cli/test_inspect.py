import json
import shutil
import signal
import subprocess
import sys
import time
from urllib.request import ProxyHandler, build_opener

import commands
import pytest
from toy_world import tiny_options

from damm.configs.errors import RunError, SettingsError

MAIN = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from damm.cli.main import main; main()"


def damm(command, run, *options):
    return commands.damm(command, run.dataset.root, "--cache", run.cache.folder, *options)


def test_the_server_prints_its_address_and_shows_a_run_without_torch(run):
    options = ["--cache", run.cache.folder, "--model", run.folder, "--port", "0", "--split", "val", "--limit", "5"]
    command = [sys.executable, "-c", MAIN, "inspect", run.dataset.root, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address, opener = process.stdout.readline().strip(), build_opener(ProxyHandler({}))
            assert address.startswith("http://127.0.0.1:")
            while not (json.load(opener.open(f"{address}api/about")) or {}).get("done"):
                time.sleep(0.05)
            figures = json.load(opener.open(f"{address}api/run"))
        finally:
            process.send_signal(signal.SIGINT)
        modules, errors = process.communicate()
    assert figures["splits"]["val"]["with_priors"]["scores"]["images"] == 5 and figures["curves"]["loss/total"]
    assert "damm.viewer" in modules.split() and "torch" not in modules.split()
    assert process.returncode == 130 and "Traceback" not in errors


def test_json_and_a_static_copy(run, tmp_path):
    figures = damm("inspect", run, "--json")
    assert (figures["cached"], list(figures["per_class"]), "model" in figures) == (12, ["red", "blue"], False)
    assert "and 4 images" in damm("inspect", run, "--model", run.folder, "--out", tmp_path / "a.html", "--limit", 2)
    with pytest.raises(SettingsError, match=r"ends in \.html"):
        damm("inspect", run, "--model", run.folder, "--out", tmp_path / "pictures")


def test_eval_stores_what_inspect_needs_even_without_a_cache(run):
    shutil.rmtree(run.folder / "traces")
    shutil.rmtree(run.cache.folder)
    with pytest.raises(RunError, match="damm eval DATASET --model"):
        damm("inspect", run, "--model", run.folder, "--json")
    scores = damm("eval", run, "--model", run.folder, "--without-priors", "--json")
    (subject,) = damm("inspect", run, "--model", run.folder, "--json")["model"]["splits"]["val"].items()
    assert (subject[0], subject[1]["scores"]) == ("without_priors", scores)


def test_a_finished_run_gets_its_report_but_never_in_place_of_the_users_file(run, caplog):
    report, options = run.folder / "report.html", ["--out", run.folder, *tiny_options(), "--json"]
    assert damm("train", run, *options)["report"] == str(report) and "with_priors" in report.read_text()
    report.write_text("mine")
    assert (damm("train", run, *options)["report"], report.read_text()) == (None, "mine")
    assert "No report was written" in caplog.text


def test_a_run_in_place_of_its_dataset_is_told_apart(run):
    with pytest.raises(SettingsError, match="is a run"):
        commands.damm("inspect", run.folder)


def test_a_run_on_another_reading_of_a_format_is_shown_on_other_formats_too(run):
    plan = json.loads((run.folder / "run.json").read_text())
    plan["card"]["dataset_format"] = "crowdhuman-visible"
    (run.folder / "run.json").write_text(json.dumps(plan))
    assert damm("inspect", run, "--model", run.folder, "--json")["model"]["splits"]["val"]
