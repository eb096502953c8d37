from . import options
from .output import print_run
from .report import report_on


def train(
    path: options.DatasetPath,
    minutes: options.Minutes = None,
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

    flags = {"proposer": proposer, "segmenter": segmenter, "minutes": minutes, "device": device}
    settings = inputs.read_settings(preset, config, assignments, suit_hardware=True, **flags)
    reading = {"format": format, "frame_step": frame_step, "limit": limit}
    dataset, priors = inputs.open_with_priors(path, cache, variant, classes, settings, **reading)

    from ..detector.training import train

    summary = train(dataset, priors, settings, inputs.run_folder(path, out), protocol)
    print_run(summary, report_on(summary, dataset, priors), as_json)
