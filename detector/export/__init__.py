"""ONNX files: `exporting` writes them and `runtime` runs them. This module itself imports nothing heavy."""

import os
from enum import StrEnum
from pathlib import Path

from ...configs.errors import SettingsError

# onnxruntime reports to its makers unless this is set by the time it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

SUFFIX = ".onnx"


class Precision(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"
    INT8_SYMMETRIC = "int8-symmetric"

    @property
    def is_calibrated(self) -> bool:
        return self in (Precision.INT8, Precision.INT8_SYMMETRIC)


def is_onnx(path: Path | str) -> bool:
    return Path(path).suffix.lower() == SUFFIX and not Path(path).is_dir()


def check_destination(out: Path, overwrite: bool) -> None:
    """The suffix keeps an export from replacing any of its inputs, even with `overwrite`."""
    if not is_onnx(out):
        raise SettingsError(f"--out {out} must be a file whose name ends in {SUFFIX}, or a folder that exists.")
    if os.path.lexists(out) and not overwrite:
        raise SettingsError(f"{out} exists. Give another --out, or add --overwrite.")
