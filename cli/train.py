from functools import partial

from . import options
from .output import print_run
from .report import report_on


def train(
    path: options.DatasetPath,
    minutes: options.Minutes = None,
    init: options.Init = None,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    out: options.RunOut = None,
    cache: options.Cache = None,
    variant: options.Variant = None,
    classes: options.Classes = None,
    proposer: options.Proposer = None,
    segmenter: options.Segmenter = None,
    limit: options.Limit = None,
    format: options.Format = None,
    frame_step: options.FrameStep = None,
    protocol: options.Protocol = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Train a detector from the cache. Run again, it continues."""
    from . import inputs

    flags = {"proposer": proposer, "segmenter": segmenter, "minutes": minutes, "init": init, "device": device}
    read_settings = partial(inputs.read_settings, preset, config, assignments, suit_hardware=True, **flags)
    settings = read_settings()
    reading = {"format": format, "frame_step": frame_step, "limit": limit}
    if settings.queries.use_priors:
        dataset, priors = inputs.open_with_priors(path, cache, variant, classes, settings, **reading)
    else:
        dataset, priors = inputs.open_dataset(path, classes=options.class_names(classes), **reading), None

    from ..detector.export.origin import Origin
    from ..detector.labelling import teaches_itself
    from ..detector.training import train

    settings = read_settings(unlabelled=teaches_itself(dataset))
    summary = train(dataset, priors, settings, inputs.run_folder(path, out), protocol)
    if summary.rank:
        return
    Origin(dataset=path, cache=inputs.cache_folder(path, cache), **reading).save(summary.folder)
    print_run(summary, report_on(summary, priors), as_json)
