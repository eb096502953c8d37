"""Options that several commands share, so that each has one spelling."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DatasetPath = Annotated[Path, Argument(metavar="DATASET", help="The dataset's folder, or its JSON or YAML file.")]
Format = Annotated[str | None, Option("--format", help="The dataset's format, where its path fits several.")]
Classes = Annotated[str | None, Option("--classes", metavar="A,B", help="Use only these classes.")]
FrameStep = Annotated[int | None, Option("--frame-step", min=1, metavar="N", help="Use every Nth frame of videos.")]
Limit = Annotated[int | None, Option("--limit", min=1, metavar="N", help="Use the first N images of each split.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Protocol = Annotated[str | None, Option("--protocol", metavar="NAME", help="How to score; the dataset's own.")]
Cache = Annotated[Path | None, Option("--cache", metavar="DIR", help="Where the priors are; runs/DATASET/cache.")]
Variant = Annotated[str | None, Option("--variant", metavar="ID", help="Which priors, if the cache has several.")]
RunOut = Annotated[Path | None, Option("--out", metavar="DIR", help="The run's folder; runs/DATASET/train.")]
Proposer = Annotated[str | None, Option("--proposer", metavar="MODEL", help="Hub name or path; Grounding DINO.")]
Segmenter = Annotated[str | None, Option("--segmenter", metavar="MODEL", help="Hub name, path or none; SAM 2.1.")]
Prompts = Annotated[list[str] | None, Option("--prompt", metavar="CLASS=PHRASE", help="What to look for, by class.")]
PromptFile = Annotated[Path | None, Option("--prompts", metavar="FILE", help="YAML or JSON: the phrases by class.")]
Threshold = Annotated[float | None, Option("--threshold", metavar="SCORE", help="Lowest score that makes a prior.")]
Preset = Annotated[
    str | None,
    Option("--preset", metavar="A,B", help="The detector's (small, base...), the priors' (boxes, fast, fine) or both."),
]
Config = Annotated[Path | None, Option("--config", metavar="FILE", help="A YAML file of settings.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="Change one setting.")]
Minutes = Annotated[float | None, Option("--minutes", metavar="N", help="Fit the whole schedule into N minutes.")]
Init = Annotated[str | None, Option("--init", metavar="MODEL", help="Start from a run, an RT-DETR, or none.")]
Budget = Annotated[
    str | None, Option("--budget", metavar="BUDGET", help="How much of the decoder runs: full, 0.5, score=0.05, ...")
]
Device = Annotated[str | None, Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:0,cuda:2; GPUs if any.")]


def class_names(classes: str | None) -> list[str] | None:
    return None if classes is None else [name.strip() for name in classes.split(",") if name.strip()]
