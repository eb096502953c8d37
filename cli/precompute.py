import typer

from . import options
from .output import describe_precompute, print_json


def precompute(
    path: options.DatasetPath,
    classes: options.Classes = None,
    proposer: options.Proposer = None,
    segmenter: options.Segmenter = None,
    prompts: options.Prompts = None,
    prompt_file: options.PromptFile = None,
    threshold: options.Threshold = None,
    cache: options.Cache = None,
    limit: options.Limit = None,
    format: options.Format = None,
    frame_step: options.FrameStep = None,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Fill the cache with each image's priors. Run again, it does only what is missing."""
    from . import inputs

    flags = {"proposer": proposer, "segmenter": segmenter, "threshold": threshold, "device": device}
    names = options.class_names(classes)
    phrases = inputs.gather_prompts(prompt_file, prompts, names)
    settings = inputs.read_settings(preset, config, assignments, phrases, suit_hardware=False, **flags)
    dataset = inputs.open_dataset(path, format=format, classes=names, frame_step=frame_step, limit=limit)

    from ..pipeline.precompute import precompute

    summary = precompute(dataset, settings, inputs.cache_folder(path, cache))
    if summary.rank:
        return  # the first rank reports; torchrun would stop it if another failed before then
    print_json(summary.as_json()) if as_json else print(describe_precompute(summary))
    if summary.failed:
        raise typer.Exit(1)
