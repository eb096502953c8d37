import logging
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from . import options
from .output import describe_precompute, print_run
from .report import report_on

if TYPE_CHECKING:
    from ..cache import PriorCache
    from ..configs.settings import Settings
    from ..detector.training import RunSummary
    from ..pipeline.datasets import Dataset

log = logging.getLogger(__name__)


def run(
    path: options.DatasetPath,
    classes: options.Classes = None,
    minutes: options.Minutes = None,
    proposer: options.Proposer = None,
    segmenter: options.Segmenter = None,
    prompts: options.Prompts = None,
    prompt_file: options.PromptFile = None,
    threshold: options.Threshold = None,
    init: options.Init = None,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    out: options.RunOut = None,
    cache: options.Cache = None,
    limit: options.Limit = None,
    format: options.Format = None,
    frame_step: options.FrameStep = None,
    protocol: options.Protocol = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Precompute, train and evaluate. Run again, it continues."""
    from ..detector.export.origin import Origin
    from . import inputs

    flags = {"proposer": proposer, "segmenter": segmenter, "threshold": threshold, "minutes": minutes, "device": device}
    names = options.class_names(classes)
    phrases = inputs.gather_prompts(prompt_file, prompts, names)
    settings = inputs.read_settings(preset, config, assignments, phrases, suit_hardware=True, init=init, **flags)
    dataset = inputs.open_dataset(path, format=format, classes=names, frame_step=frame_step, limit=limit)
    folders = inputs.cache_folder(path, cache), inputs.run_folder(path, out)
    if settings.queries.use_priors:
        summary, priors = run_stages(dataset, settings, *folders, protocol)
    else:
        from ..detector.training import train

        summary, priors = train(dataset, None, settings, folders[1], protocol), None
    Origin(dataset=path, cache=folders[0], format=format, frame_step=frame_step, limit=limit).save(summary.folder)
    print_run(summary, report_on(summary, dataset, priors), as_json)


def run_stages(
    dataset: "Dataset", settings: "Settings", cache: Path, out: Path, protocol: str | None = None
) -> "tuple[RunSummary, PriorCache]":
    from dataclasses import replace

    from ..detector.training import check_trainable, train
    from ..pipeline.precompute import precompute
    from ..pipeline.prior_maker import PriorMaker

    variant = PriorMaker(dataset.classes, settings, dataset.prompts).variant
    check_trainable(dataset, variant, settings, out, protocol)  # now, rather than after hours of precompute
    needed = replace(dataset, splits={name: dataset.splits[name] for name in ("train", "val")})
    priors = precompute(needed, settings, cache)
    if priors.rank:
        raise typer.Exit  # training takes one process
    log.info("%s", describe_precompute(priors))
    return train(dataset, priors.cache, settings, out, protocol), priors.cache
