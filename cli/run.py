import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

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
    """Precompute, train and evaluate. Run again, it continues. Images without labels learn from their priors."""
    from ..configs.settings import NO_SEGMENTER, SegmenterSettings
    from ..detector.export.origin import Origin
    from ..detector.labelling import teaches_itself
    from . import inputs

    flags = {"proposer": proposer, "segmenter": segmenter, "threshold": threshold, "minutes": minutes, "device": device}
    names = options.class_names(classes)
    phrases = inputs.gather_prompts(prompt_file, prompts, names)
    read_settings = partial(inputs.read_settings, preset, config, assignments, phrases, init=init, **flags)
    read_settings()  # a typing mistake should not wait for the dataset
    dataset = inputs.open_dataset(path, format=format, classes=names, frame_step=frame_step, limit=limit)
    settings = read_settings(suit_hardware=True, unlabelled=teaches_itself(dataset))
    if teaches_itself(dataset) and "segmenter" not in settings.model_fields_set:  # only boxes become targets
        settings = settings.model_copy(update={"segmenter": SegmenterSettings(model=NO_SEGMENTER)})
    folders = inputs.cache_folder(path, cache), inputs.run_folder(path, out)
    if settings.queries.use_priors or teaches_itself(dataset):
        summary, priors = run_stages(dataset, settings, *folders, protocol)
    else:
        from ..detector.training import train

        summary, priors = train(dataset, None, settings, folders[1], protocol), None
    if summary.rank:
        return
    Origin(dataset=path, cache=folders[0], format=format, frame_step=frame_step, limit=limit).save(summary.folder)
    print_run(summary, report_on(summary, priors), as_json)


def run_stages(
    dataset: Dataset, settings: Settings, cache: Path, out: Path, protocol: str | None = None
) -> tuple[RunSummary, PriorCache]:
    from dataclasses import replace

    from ..detector.training import check_trainable, train
    from ..pipeline.precompute import precompute
    from ..pipeline.prior_maker import PriorMaker

    variant = PriorMaker(dataset.classes, settings, dataset.prompts).variant
    check_trainable(dataset, variant, settings, out, protocol)  # now, rather than after hours of precompute
    needed = replace(dataset, splits={name: split for name, split in dataset.splits.items() if name != "test"})
    priors = precompute(needed, settings, cache)
    log.info("%s", describe_precompute(priors))
    return train(dataset, priors.cache, settings, out, protocol), priors.cache
