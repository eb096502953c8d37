import os
import shutil

import pytest
import torch
from toy_world import tiny_settings
from transformers import AutoModelForObjectDetection

from damm.configs.errors import ModelError
from damm.detector.model.backbone import Backbone
from damm.pipeline.weights import find_weights


def load_proposer(content, folder, tiny, **options):
    shutil.copy(f"{tiny('detr')}/config.json", folder)
    torch.save(content, folder / "pytorch_model.bin", **options)
    find_weights(str(folder), "proposer").load_model(AutoModelForObjectDetection)


def load_backbone(content, folder, _, **options):
    torch.save(content, folder / "weights.pth", **options)
    settings = tiny_settings(backbone__pretrained=True, backbone__weights=str(folder / "weights.pth"))
    Backbone(settings.backbone, (64, 64))


@pytest.mark.parametrize("load", [load_proposer, load_backbone])
@pytest.mark.parametrize(("zipped", "cause"), [(True, "holds Python code"), (False, "before 1.6.*save it anew")])
def test_an_unsafe_pickle_is_explained_and_never_runs(load, zipped, cause, tiny, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ModelError, match=cause) as caught:
        load({"extra": Code()}, tmp_path, tiny, _use_new_zipfile_serialization=zipped)
    assert "weights_only" not in str(caught.value) and not (tmp_path / "ran").exists()
