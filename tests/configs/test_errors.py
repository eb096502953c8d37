import errno
import os

import pytest

from damm.configs.errors import DammError
from damm.detector.checkpoint import load_model
from damm.detector.prediction import Detector
from damm.pipeline.datasets import open_dataset
from damm.pipeline.weights import find_weights
from damm.viewer import Run

OPENERS = {
    "dataset": open_dataset,
    "model": load_model,
    "export": lambda path: Detector(f"{path}.onnx"),
    "proposer": lambda path: find_weights(str(path), "proposer"),
    "run": Run,
}


@pytest.mark.parametrize("name", OPENERS)
def test_a_path_in_a_closed_folder_is_not_called_missing(name, tmp_path, monkeypatch):
    def stat(path, *, real=os.stat, **options):
        if str(path).startswith(f"{tmp_path}/"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path, **options)

    monkeypatch.setattr(os, "stat", stat)  # permissions would not stop root
    with pytest.raises(DammError, match="folder that you may not enter"):
        OPENERS[name](tmp_path / "thing")
