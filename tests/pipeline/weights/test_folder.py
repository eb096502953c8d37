import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch

from damm.pipeline.weights.folder import Weights


def test_models_load_one_at_a_time(tmp_path):
    events = []

    def from_pretrained(*_, **__):
        events.append("start")
        time.sleep(0.05)
        events.append("end")
        return torch.nn.Identity(), {"missing_keys": []}

    def load(role):
        return Weights("any", role, tmp_path, None).load_model(SimpleNamespace(from_pretrained=from_pretrained))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(load, ["proposer", "segmenter"]))
    assert events == ["start", "end"] * 2
