"""The README and every page in docs/ against the real program.

Every command is parsed. One about a name in `TOY_NAMES` also runs, with tiny models in place of those that it names.
"""

import argparse
import json
import os
import re
import runpy
import shutil
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import cv2
import pytest
import typer
from documented import PAGES, REPOSITORY, blocks, commands, example_files, mentions, scripts
from toy_world import TINY, write_dataset

from damm.cache import PriorCache
from damm.cli.main import app
from damm.configs import loading
from damm.configs.settings.budget import Budget
from damm.detector.labelling import LABEL_FORMATS
from damm.detector.metrics import PROTOCOLS
from damm.pipeline.datasets.folders import SPLIT_NAMES
from damm.pipeline.datasets.formats import all_formats
from damm.viewer import Server

DOCS = REPOSITORY / "docs"
COMMANDS = typer.main.get_command(app).commands
CHOICES = {"--format": all_formats(), "--protocol": PROTOCOLS, "--split": SPLIT_NAMES, "--to": LABEL_FORMATS}
PLACEHOLDER = re.compile(r"[A-Z]+|\$.+")

TOY_NAMES = {"DATASET", "FOLDER", "VIDEO", "RUN", "photo.jpg", "new.mp4"}
TOY_CLASSES = ("car", "bus", "person", "pedestrian", "truck")
TOY_PRIORS = {"tiling.mode": "never", "proposer.max_priors": 4}
RUNNABLE = set(COMMANDS) - {"demo", "fetch", "export"}  # these take long or need a hub, and have their own tests
READ = ("--model", "--results", "--prompts", "--init", "--image")


def each_page(test):
    return pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)(test)


@contextmanager
def blaming(culprit):
    try:
        yield
    except (Exception, SystemExit) as error:
        raise AssertionError(f"{culprit}: {error!r}") from error


def parse(command, arguments):
    """Each value by its option's name. The positional argument's is under None."""
    context = command.make_context(command.name, list(arguments))
    return {(one.opts[0] if one.opts[0][0] == "-" else None): context.params.get(one.name) for one in command.params}


def check_damm(arguments):
    given = parse(COMMANDS[arguments[0]], arguments[1:])
    for option, known in CHOICES.items():
        assert given.get(option) in (None, *known) or PLACEHOLDER.fullmatch(given[option]), f"no such {option}"
    if given.get("--budget"):
        Budget.parse(given["--budget"], Budget())
    defaults, overrides = loading.load_settings().model_dump(), loading.parse_assignments(given.get("--set") or [])
    for key, value in list(overrides.items()):
        if PLACEHOLDER.fullmatch(str(value)):
            section, name = key.split(".")
            overrides[key] = defaults[section][name]
    config = given.get("--config")
    loading.load_settings(
        given.get("--preset") or "base", config if config and Path(config).exists() else None, overrides
    )


class Parsed(BaseException):
    """Stops a benchmark before it starts to work."""


def check_benchmark(path, arguments):
    parse_args = argparse.ArgumentParser.parse_args

    def stop_argparse(parser):
        parse_args(parser)
        raise Parsed

    def stop_typer(script):
        command, rest = typer.main.get_command(script), arguments
        if hasattr(command, "commands"):
            command, rest = command.commands[arguments[0]], arguments[1:]
        parse(command, rest)
        raise Parsed

    assert re.search(r"^import (typer|argparse)$", path.read_text(), re.M), "it needs a parser of its arguments"
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", stop_argparse),
        mock.patch.object(typer.Typer, "__call__", stop_typer),
        mock.patch.multiple(sys, argv=[str(path), *arguments], path=[str(path.parent), *sys.path]),
        mock.patch.dict(os.environ),
        mock.patch("signal.signal"),  # a script's handlers would outlive it, and reach later tests
        mock.patch("sys.unraisablehook"),
        mock.patch("logging.basicConfig"),
        pytest.raises(Parsed),
    ):
        runpy.run_path(str(path), run_name="__main__")


def check_names(program, arguments):
    """As much as can be said of a command that may be cut short."""
    if program == "make":
        targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.M)
        assert {word for word in arguments if "=" not in word} <= set(targets), "no such target"
    elif program == "damm":
        command = COMMANDS[arguments[0]]
        options = {name for one in command.params for name in one.opts + one.secondary_opts} | {"--help"}
        assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= options, "no such option"
    else:
        assert (REPOSITORY / program).is_file(), "no such script"


def check_page(text):
    """Writes the page's example files into the working folder."""
    for name, content in example_files(text).items():
        Path(name).write_text(content)
    whole = [command for script in scripts(text) for command in script]
    for command in whole + mentions(text):
        if command.arguments == ["--help"]:
            continue
        with blaming(command):
            check_names(command.program, command.arguments)
            if command in whole and command.program == "damm":
                check_damm(command.arguments)
            elif command in whole and command.program != "make":
                check_benchmark(REPOSITORY / command.program, command.arguments)


@each_page
def test_the_commands_are_real(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_page(page.read_text())


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("damm train DATASET", "damm fit DATASET"),
        ("damm train DATASET", "damm train"),
        ("damm train DATASET --minutes 5  # --hours", "damm train DATASET --hours 5"),
        ("damm train DATASET \\\n  --minutes 5", "damm train DATASET \\\n  --minutes five"),
        ("damm train DATASET --set train.seed=N", "damm train DATASET --set train.sead=N"),
        ("damm run DATASET --set tiling.mode=never", "damm run DATASET --set tiling.mode=sometimes"),
        ("cd x && damm run DATASET --preset small,fast | tee log", "cd x && damm run DATASET --preset huge | tee log"),
        ("torchrun --no-python damm precompute DATASET", "torchrun --no-python damm precompute DATASET --gpus 2"),
        ("damm eval DATASET --protocol voc07", "damm eval DATASET --protocol voc08"),
        ("damm eval DATASET --budget full", "damm eval DATASET --budget half"),
        ("python benchmarks/cache.py", "python benchmarks/cash.py"),
        ("python benchmarks/cache.py --images 5", "python benchmarks/cache.py --pictures 5"),
        ("python benchmarks/open_dataset.py --format yolo", "python benchmarks/open_dataset.py --format voc"),
        ("make test PYTHON=python3", "make tests"),
    ],
)
def test_a_wrong_command_is_caught(right, wrong):
    check_page(f"```sh\n{right}\n```")
    with pytest.raises(AssertionError):
        check_page(f"```sh\n{wrong}\n```")


def test_a_wrong_mention_or_example_file_is_caught(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (
        "```sh\ndamm train X --config a.yaml\n```\n```yaml\n# a.yaml\ntrain: {seed: 1}\n```\nSee `damm eval --model`."
    )
    check_page(page)
    for right, wrong in (("seed", "sead"), ("--model", "--run")):
        with pytest.raises(AssertionError, match=wrong):
            check_page(page.replace(right, wrong))


@pytest.fixture(scope="module")
def models(tiny):
    return {"--proposer": tiny("owl"), "--segmenter": tiny("sam2")}


def run_small(arguments, models):
    """With the toy world's models, settings and schedule in place of the command's own, which were only parsed."""
    command = COMMANDS[arguments[0]]
    small = {"--preset": "small", "--config": None, "--minutes": None, "--port": 0}
    small["--set"] = [f"{key}={value}" for key, value in (TINY | TOY_PRIORS).items()]
    if command.name == "profile":
        small = {"--runs": 1, "--batch": 1, "--size": "128"}
    if command.name in ("precompute", "run"):
        small |= models
    with command.make_context(command.name, arguments[1:]) as context:
        context.params |= {one.name: small[one.opts[0]] for one in command.params if one.opts[0] in small}
        with mock.patch.object(Server, "show", lambda _, inspection: inspection.read()):  # it would serve for ever
            command.invoke(context)


@pytest.fixture(scope="module")
def world(tmp_path_factory, models):
    """A folder with everything in `TOY_NAMES`, as it is after `damm run DATASET`."""
    with chdir(folder := tmp_path_factory.mktemp("world")):
        dataset = write_dataset(Path("DATASET"))
        for path in dataset.glob("annotations/*.json"):
            categories = [{"id": id_, "name": name} for id_, name in zip((7, 90, 91, 92, 93), TOY_CLASSES, strict=True)]
            path.write_text(json.dumps(json.loads(path.read_text()) | {"categories": categories}))
        shutil.copytree(dataset, "FOLDER", ignore=shutil.ignore_patterns("annotations"))
        image = cv2.imread("DATASET/val/1.png")
        cv2.imwrite("photo.jpg", image)
        video = cv2.VideoWriter("new.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 5, image.shape[1::-1])
        video.write(image)
        video.release()
        Path("VIDEO").mkdir()
        shutil.copy("new.mp4", "VIDEO")
        Path("results.json").write_text('[{"image_id": 1, "category_id": 7, "bbox": [1, 1, 9, 9], "score": 0.5}]')
        run_small(["run", "DATASET"], models)
        for copy in ("RUN", "runs/other/train"):
            shutil.copytree("runs/DATASET/train", copy)
    return folder


def can_run(command):
    """Here, on a CPU, within the working folder and without a download."""
    if command.program != "damm" or command.before or command.arguments[0] not in RUNNABLE:
        return False
    given = parse(COMMANDS[command.arguments[0]], command.arguments[1:])
    subjects = given.get(None) or given.get("--model")
    subjects = subjects if isinstance(subjects, list | tuple) else [subjects]
    return (
        set(map(str, subjects)) <= TOY_NAMES
        and not any(re.search(r"(^|=)[/~]|\.\.|\$|cuda", word) for word in command.arguments)
        and all(given.get(option) in (None, "none") or Path(given[option]).exists() for option in READ)
    )


def run_script(script, models):
    """The commands that ran. Lines that fill the same folder are alternatives, so each starts without it."""
    ran = []
    for command in filter(can_run, script):
        name, subject = command.arguments[:2]
        for output in {"precompute": ["cache"], "train": ["train"], "run": ["cache", "train"]}.get(name, []):
            shutil.rmtree(Path("runs", subject, output), ignore_errors=True)
        with blaming(command):
            run_small(command.arguments, models)
        ran.append(command)
    return ran


def test_the_commands_run(world, models, tmp_path):
    ran = []
    for page in PAGES:
        text = page.read_text()
        for number, script in enumerate(scripts(text)):
            with chdir(shutil.copytree(world, tmp_path / f"{page.stem}-{number}")), blaming(page.name):
                for name, content in example_files(text).items():
                    Path(name).write_text(content)
                ran += run_script(script, models)
    assert {command.arguments[0] for command in ran} == RUNNABLE


def test_a_command_that_parses_but_cannot_work_is_caught(world, models, tmp_path):
    with chdir(shutil.copytree(world, tmp_path / "copy")), pytest.raises(AssertionError, match="--budget needs"):
        run_script(commands("damm eval DATASET --budget full"), models)


def test_the_python_examples_run(world, models, tmp_path, monkeypatch):
    overrides = TINY | TOY_PRIORS | {f"{option[2:]}.model": folder for option, folder in models.items()}
    settings = loading.load_settings("small", overrides=overrides)
    monkeypatch.setattr(loading, "load_settings", lambda *_, **__: settings)
    monkeypatch.chdir(shutil.copytree(world, tmp_path / "copy"))
    Path("VisDrone").symlink_to("DATASET")
    first = [DOCS / "precompute.md", DOCS / "training.md"]  # they fill runs/mine
    names = {page.name: {} for page in PAGES}
    for page in dict.fromkeys(first + PAGES):
        if page.name != "export.md":  # tests/detector/export runs its examples
            for example in blocks(page.read_text(), "python"):
                with blaming(page.name):
                    exec(example, names[page.name])
    by_hand = names["cache.md"]
    priors = PriorCache("runs/mine/cache")[by_hand["key"].decode()]
    assert by_hand["proposals"]["boxes"].tolist() == priors.proposals.boxes.tolist()
    assert by_hand["rings"][0].tolist() == priors.polygons.rings()[0][0].tolist()
    assert Path("runs/mine/train/model.safetensors").exists() and Path("runs/mine/train/report.html").exists()
    assert len(list(Path().glob("pictures/*/*.jpg"))) == 7


def test_the_settings_page_gives_every_key_its_values():
    def shown(value):
        return f"`{value if isinstance(value, str) else json.dumps(value)}`"

    base, small = (loading.load_settings(name).model_dump(mode="json") for name in ("base", "small"))
    expected = {
        (f"{section}.{key}", shown(value), "" if small[section][key] == value else shown(small[section][key]))
        for section, values in base.items()
        for key, value in values.items()
    }
    assert set(re.findall(r"^\| `(\S+)` \| (.*?) \| (.*?) \|", (DOCS / "settings.md").read_text(), re.M)) == expected


@each_page
def test_links_lead_to_files_and_their_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], file
