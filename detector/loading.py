"""What `--model` may name: a run, a checkpoint or an ONNX file."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..configs.errors import SettingsError
from ..configs.settings import MachineSettings
from .checkpoint import Model, load_model
from .export import is_onnx

if TYPE_CHECKING:
    from .export.runtime import OnnxModel


def open_model(path: Path, budget: str | None, machine: MachineSettings) -> Model | OnnxModel:
    if not is_onnx(path):
        return load_model(path).with_budget(budget)
    if budget is not None:
        raise SettingsError(f"{path} has its budget built in. Give --budget to `damm export` instead.")
    from .export.runtime import OnnxModel

    return OnnxModel.open(path, machine)
