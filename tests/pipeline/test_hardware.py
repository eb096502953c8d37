import pytest
import torch

from damm.configs.errors import SettingsError
from damm.configs.settings import MachineSettings
from damm.pipeline.hardware import find_devices, find_hardware


@pytest.mark.parametrize(("flags", "precision"), [({"avx2": True}, "float32"), ({"avx512_bf16": True}, "bfloat16")])
def test_a_cpu_gets_bfloat16_only_where_it_is_native(monkeypatch, flags, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    hardware = find_hardware(MachineSettings(device="cpu"))
    assert (hardware.precision, hardware.preset) == (precision, "small")


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "float16"), ((9, 0), "bfloat16")])
def test_a_gpu_is_taken_with_mixed_precision(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    hardware = find_hardware(MachineSettings())
    assert (hardware.device.type, hardware.precision, hardware.preset) == ("cuda", precision, "base")


def test_an_absent_device_is_refused():
    with pytest.raises(SettingsError, match="Choose from: cpu"):
        find_hardware(MachineSettings(device="cuda:99"))


@pytest.mark.parametrize(
    ("device", "rank", "ranks", "expected"),
    [("auto", 0, 1, [0, 1, 2, 3]), ("cuda:3, cuda:1", 0, 1, [3, 1]), ("auto", 2, 4, [2]), ("cuda", 1, 2, [1, 3])],
)
def test_every_gpu_goes_to_one_of_the_machines_ranks(monkeypatch, device, rank, ranks, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert find_devices(MachineSettings(device=device)) == [f"cuda:{index}" for index in expected]
