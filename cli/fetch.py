from . import options
from .output import print_json


def fetch(
    proposer: options.Proposer = None,
    segmenter: options.Segmenter = None,
    init: options.Init = None,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Download or update the pretrained weights that these settings need. Every stage then works offline."""
    from ..configs.settings import MachineSettings
    from ..detector.fetch import fetch
    from ..pipeline.hardware import find_hardware
    from . import inputs

    # Downloads are often made on a login node, for a node with a GPU. Its `machine` settings do not apply here.
    presets = {inputs.with_detector_preset(preset, one) for one in ("base", find_hardware(MachineSettings()).preset)}
    fetched = fetch(
        *(
            inputs.read_settings(one, config, assignments, proposer=proposer, segmenter=segmenter, init=init)
            for one in sorted(presets)
        )
    )
    if as_json:
        print_json({"weights": [vars(one) | {"path": one.path and str(one.path)} for one in fetched]})
        return
    for one in fetched:
        print(f"{one.role}: {one.name}" + (f" in {one.path}" if one.path and str(one.path) != one.name else ""))
