"""Machines unlike the usual one: GPUs that cannot run, older processors, and another torch."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from toy import TINY, lines, shell, translate

from onmt_clip4cap.compute import devices
from onmt_clip4cap.compute.devices import choose_device, choose_inference_dtype
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.settings import Hardware

CPU = torch.device("cpu")
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update it."
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging..."


@pytest.fixture
def cards(monkeypatch):
    """Install cards that torch counts, each with the error that using it gives, or None."""
    faults, ones = [], torch.ones

    def ones_on_a_card(*size, device=CPU):
        if device.type == "cuda" and faults[device.index]:
            raise RuntimeError(faults[device.index])
        return ones(*size, device=CPU if device.type == "cuda" else device)

    monkeypatch.setattr(torch, "ones", ones_on_a_card)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(faults))
    devices._warn_once.cache_clear()
    return faults


@pytest.mark.parametrize("fault", [OLD_DRIVER, NO_KERNEL])
def test_a_gpu_that_cannot_run_gives_the_cpu_and_one_line(cards, fault, caplog):
    cards.append(fault)
    assert (choose_device(), choose_device()) == (CPU, CPU)
    [line] = caplog.text.splitlines()
    assert fault[:50] in line and "update the driver" in line
    for name in ("cuda", "cuda:0"):
        with pytest.raises(InputError, match=f"cannot use {name}: {fault[:40]}.*update the driver"):
            choose_device(name)


def test_a_machine_without_a_gpu_hears_nothing_of_one(cards, caplog):
    assert choose_device() == CPU and not caplog.text
    for name in ("cuda", "cuda:1", "meta"):
        with pytest.raises(InputError, match=f"cannot use {name}"):
            choose_device(name)


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_each_process_takes_its_own_gpu_or_the_next_that_runs(cards, name, monkeypatch):
    cards += [NO_KERNEL, None, None]
    assert choose_device(name).index == 1
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert (choose_device(name).index, choose_device("cuda:1").index) == (2, 1)


@pytest.mark.parametrize("missing", ["flags", "mkldnn", "onednn"])
def test_a_torch_without_our_private_calls_gets_the_plain_layers(
    project, tiny_clip, missing, monkeypatch
):
    frames = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    expected = VideoEncoder(tiny_clip, hardware=Hardware("cpu", "fp32")).encode_frames(frames)
    if missing == "flags":
        for name in ("avx2", "vnni", "avx512_bf16"):
            monkeypatch.delattr(torch.cpu, f"_is_{name}_supported")
    else:
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        monkeypatch.setattr(torch.ops, missing, SimpleNamespace(), raising=False)
    assert choose_inference_dtype("auto", CPU) == torch.float32
    assert translate("-model words_best.pt") == lines("val.best")
    features = VideoEncoder(tiny_clip, hardware=Hardware("cpu")).encode_frames(frames)
    np.testing.assert_allclose(features, expected, atol=1e-4)


def test_a_processor_with_only_avx2_trains_in_bfloat16_and_chooses_float32(project):
    avx2 = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    options = f"{TINY} -model_dtype bf16 -train_steps 2 -valid_steps 2 -valid_refs val.refs.json"
    shell(f"onmt_train -data data -save_model old {options}", env=avx2)
    assert (project / "old_best.pt").exists()
    code = "from onmt_clip4cap.compute.devices import *; cpu = choose_device('cpu'); "
    code += "print(choose_inference_dtype('auto', cpu)); choose_inference_dtype('int8', cpu)"
    result = shell(f'python -c "{code}"', check=False, env=avx2)
    assert result.stdout == "torch.float32\n" and "int8 needs a CPU with" in result.stderr
