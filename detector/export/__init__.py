"""ONNX files: `exporting` writes them and `runtime` runs them. This module itself imports nothing heavy."""

import os
from pathlib import Path

# onnxruntime reports to its makers unless this is set by the time it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

SUFFIX = ".onnx"


def is_onnx(path: Path | str) -> bool:
    return Path(path).suffix.lower() == SUFFIX and not Path(path).is_dir()
