import logging
import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from . import options
from .output import describe_pictures, print_run
from .report import report_on
from .run import run_stages

log = logging.getLogger(__name__)

_DEFAULTS = {"proposer.model": "facebook/detr-resnet-50", "train.minutes": 2}  # DETR is quick on a CPU


def demo(
    out: Annotated[Path, Option("--out", metavar="DIR", help="Where everything goes.")] = Path("runs/demo"),
    proposer: Annotated[str | None, Option("--proposer", metavar="MODEL", help="Hub name or folder; DETR-R50.")] = None,
    segmenter: options.Segmenter = None,
    minutes: Annotated[float | None, Option("--minutes", metavar="N", help="How long to train; 2.")] = None,
    assignments: options.Assignments = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Do the whole job on a built-in sample. It uses real pretrained models, and needs no dataset."""
    from ..detector.export.origin import Origin
    from ..pipeline.demo_sample import write_sample
    from ..viewer import draw_pictures
    from . import inputs

    flags = {"proposer": proposer, "segmenter": segmenter, "minutes": minutes, "device": device}
    settings = inputs.read_settings("small", None, assignments, suit_hardware=False, defaults=_DEFAULTS, **flags)
    log.info(
        "Proposer: %s\nSegmenter: %s\nBackbone: timm/%s\n"
        "The sample is model-labelled collages of four photographs that scikit-image ships. Both splits are cut "
        "from the same four, so the scores show that the stages work, not how well the method does.",
        *(settings.proposer.model, settings.segmenter.model, settings.backbone.name),
    )
    dataset = inputs.open_dataset(write_sample(out / "sample"))
    summary, priors = run_stages(dataset, settings, out / "cache", out / "train")
    Origin(dataset=out / "sample", cache=out / "cache").save(summary.folder)
    pictures = draw_pictures(dataset, priors, out / "pictures", split="val")
    print_run(summary, report_on(summary, dataset, priors), as_json)
    command = shlex.join(
        map(str, ["damm", "inspect", out / "sample", "--cache", priors.folder, "--model", summary.folder])
    )
    description = f"{describe_pictures(pictures, out / 'pictures' / 'val')}\nTo explore it all: {command}"
    log.info("%s", description) if as_json else print(description)
