"""The names in a run's folder that are also read without torch."""

from pathlib import Path

MODEL, PLAN, CURVES, TRACES = "model.safetensors", "run.json", "tensorboard", "traces"


def run_folder_of(source: Path) -> Path | None:
    """The finished run that `--model` names, by its folder or by its model. None for a checkpoint on its own."""
    folder = source.parent if source.name == MODEL else source
    return folder if (folder / MODEL).is_file() and (folder / PLAN).is_file() else None
