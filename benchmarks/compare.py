"""Runs named arms at equal budgets, and writes their table and a plot of AP against time. See docs/comparing.md."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from comparison.arms import Catalogue
from comparison.definitions import data_digest, flatten
from comparison.entering import Common, enter
from comparison.holding_out import hold_out
from comparison.priors import PriorSource
from comparison.report import Report
from comparison.running import as_program, run_unfinished
from comparison.summary import summarise
from comparison.trials import Entry, Ground
from typer import Argument, Option

from damm.cache import choose_variant
from damm.cli import options
from damm.cli.inputs import with_detector_preset
from damm.configs.errors import DammError, DatasetError, ModelError, SettingsError
from damm.configs.loading import load_settings, parse_assignments
from damm.configs.settings import PRIOR_SECTIONS
from damm.configs.spelling import suggest
from damm.detector.metrics import protocol_name
from damm.pipeline.cached_split import default_folder
from damm.pipeline.datasets import Dataset, Kind, open_dataset
from damm.pipeline.hardware import find_hardware

log = logging.getLogger("damm.compare")

_COMMON_CLASSES = 2
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def compare(
    path: options.DatasetPath,
    names: Annotated[list[str] | None, Argument(metavar="[SET_OR_ARM]...", help="Such as ablations or rivals.")] = None,
    arm: Annotated[list[str] | None, Option(metavar="'NAME KEY=VALUE...'", help="One more arm.")] = None,
    arms: Annotated[Path | None, Option(metavar="FILE", help="A YAML file of more arms and sets.")] = None,
    minutes: Annotated[float | None, Option(help="Each arm's time in training steps.")] = None,
    steps: Annotated[int | None, Option(help="Each arm's steps; without either, the preset's epochs.")] = None,
    seeds: Annotated[int | None, Option(min=1, max=1000, help="Seeds of each arm; as many as its set asks.")] = None,
    held_out: Annotated[bool, Option("--hold-out", help="Score on part of the training images.")] = False,
    points: Annotated[int, Option(min=1, max=1000, help="Points on each curve, the final one included.")] = 4,
    against: Annotated[str, Option(metavar="ARM", help="The arm that differences are taken from.")] = "default",
    show: Annotated[str | None, Option(metavar="A,B", help="Classes with a column; the two commonest.")] = None,
    jobs: Annotated[int, Option(min=1, help="Arms that run at once.")] = 1,
    threads: Annotated[int | None, Option(min=1, help="Threads of each; the machine's, shared out.")] = None,
    report_only: Annotated[bool, Option("--report-only", help="Run nothing; write what is finished.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where it all goes; runs/DATASET/compare.")] = None,
    cache: Annotated[Path | None, Option(metavar="DIR", help="A cache that is already filled.")] = None,
    precompute_seconds: Annotated[float | None, Option(min=0, max=1e9, help="What filling that cache took.")] = None,
    variant: options.Variant = None,
    classes: options.Classes = None,
    proposer: options.Proposer = None,
    preset: options.Preset = None,
    assignments: options.Assignments = None,
    limit: options.Limit = None,
    format: options.Format = None,
    frame_step: options.FrameStep = None,
    protocol: options.Protocol = None,
    max_detections: Annotated[int | None, Option(min=1, help="Scored in an image; the protocol's own.")] = None,
    device: options.Device = None,
) -> None:
    """Run arms at equal budgets, and write their table and plot. Run again, it continues."""
    catalogue = Catalogue()
    from_file = catalogue.read(arms) if arms else []
    asked = [*(names or from_file), *map(catalogue.parse, arm or [])]
    if not asked:
        raise SettingsError(f"Name a set or an arm, or give --arm. The sets are {', '.join(catalogue.sets)}.")
    chosen = catalogue.choose(asked)
    if against not in catalogue.arms:
        raise SettingsError(f"--against: there is no arm {against!r}. {suggest(against, catalogue.arms)}")

    flags = {"train.minutes": minutes, "train.steps": steps, "proposer.model": proposer, "machine.device": device}
    layers = [parse_assignments(assignments or []), {key: value for key, value in flags.items() if value is not None}]
    out, class_names = out or default_folder(path) / "compare", options.class_names(classes)
    common = _common(preset, layers, cache, variant, class_names, precompute_seconds, out)
    class_names = common.given.variant.classes if common.given else class_names
    dataset = open_dataset(path, format=format, classes=class_names, frame_step=frame_step, limit=limit)
    dataset = _scored_part(dataset, held_out, protocol)
    threads = threads or max(1, torch.get_num_threads() // jobs)
    ground, shown = Ground(dataset, data_digest(dataset), max_detections, threads, points, out), _shown(dataset, show)

    entries, left_out = [], []
    for name, count in chosen.items():
        try:
            entries.append(enter(name, catalogue.arms[name], seeds or count, ground, common))
        except ModelError as error:
            if not catalogue.arms[name].optional:
                raise
            left_out.append(f"{name} was not run: {error}")
            log.warning("%s", left_out[-1])

    stem = out / ("+".join(names or [arms.stem if arms else "arms"])[:100] + "-hold-out" * held_out)

    def write_report() -> Report:
        notes = [*left_out, *_caveats(entries)]
        report = Report(_title(ground, entries, held_out), summarise(ground, entries, against), shown, notes)
        report.write(stem)
        return report

    failed = []
    for job, succeeded in () if report_only else run_unfinished(ground, entries, jobs):
        failed += [] if succeeded else [job]
        write_report()
    print(write_report().markdown())
    log.info("Written to %s.md, .json and .png.", stem)
    if failed:
        raise DammError(f"These failed, for the reasons above: {'; '.join(failed)}. The same command tries them again.")


def _common(
    preset: str | None,
    layers: list[dict[str, Any]],
    cache: Path | None,
    variant_id: str | None,
    classes: list[str] | None,
    precompute_seconds: float | None,
    out: Path,
) -> Common:
    stated = load_settings(preset or "base", None, *layers)
    preset = with_detector_preset(preset, find_hardware(stated.machine).preset)
    if cache is None:
        if precompute_seconds is not None:
            raise SettingsError("--precompute-seconds is the cost of a --cache. Give both, or neither to measure it.")
        return Common(preset, layers, None)
    variant = choose_variant(cache, stated, classes, variant_id)
    given = PriorSource(variant, out / "priors" / f"{variant.id}-given", cache)
    if precompute_seconds is not None:
        given.record_cost(precompute_seconds)
    its_settings = flatten(variant.model_dump(include=PRIOR_SECTIONS, exclude_defaults=True))
    return Common(preset, [its_settings, *layers], given)


def _scored_part(dataset: Dataset, held_out: bool, protocol: str | None) -> Dataset:
    dataset = hold_out(dataset) if held_out else dataset
    splits = {name: dataset.split(name) for name in ("train", "val")}
    if not all((split.labels.kinds == Kind.OBJECT).any() for split in splits.values()):
        raise DatasetError(
            f"A comparison needs labelled objects to train and score on. See `damm check {dataset.root}`."
        )
    return replace(dataset, splits=splits, protocol=protocol_name(dataset, protocol))


def _shown(dataset: Dataset, show: str | None) -> list[str]:
    if (names := options.class_names(show)) is None:
        labels = dataset.split("train").labels
        counts = np.bincount(labels.class_ids[labels.kinds == Kind.OBJECT])
        return [dataset.classes[index] for index in np.argsort(-counts, kind="stable")[:_COMMON_CLASSES]]
    for name in names:
        if name not in dataset.classes:
            raise SettingsError(f"--show: there is no class {name!r}. {suggest(name, dataset.classes)}")
    return names


def _title(ground: Ground, entries: Sequence[Entry], held_out: bool) -> str:
    dataset, scored = ground.dataset, "held-out training" if held_out else "validation"
    hardware = dict.fromkeys(entry.definition["hardware"] for entry in entries if "hardware" in entry.definition)
    sizes = (
        f"trained on {len(dataset.split('train')):,} images, scored on {len(dataset.split('val')):,} {scored} images"
    )
    return "; ".join([f"{default_folder(dataset.root).name}: {sizes}", f"{dataset.protocol} protocol", *hardware])


def _caveats(entries: Sequence[Entry]) -> list[str]:
    notes, versions = [], {}
    for entry in entries:
        results = entry.results()
        if missing := [str(seed) for seed in range(entry.seeds) if seed not in results]:
            notes.append(f"{entry.name} has not finished seed{'s' * (len(missing) > 1)} {', '.join(missing)}.")
        for code in dict.fromkeys(code for result in results.values() for code in result.code):
            versions.setdefault(code, []).append(entry.name)
    if len(versions) > 1:
        listing = "; ".join(f"{code}: {', '.join(names)}" for code, names in versions.items())
        notes.append(f"The arms ran under {len(versions)} versions of the detector's source ({listing}).")
    return notes


if __name__ == "__main__":
    with as_program():
        app()
