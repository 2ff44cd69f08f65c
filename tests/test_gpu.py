"""The paths that only a GPU takes, on a real one if there is one and else on a pretend one."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from toy import (
    STOCK_RNN,
    STOCK_TRANSFORMER,
    TINY,
    lines,
    onmt,
    shell,
    translate,
    weights,
)

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.compute.devices import choose_device
from onmt_clip4cap.features import read_features
from onmt_clip4cap.model.packing import Packing

pytest_plugins = ["pretend_gpu"]
HAS_GPU = choose_device().type == "cuda"
TRAIN = "-data data -gpu_ranks 0 -valid_refs val.refs.json -train_steps 150"


@pytest.fixture(autouse=True)
def gpu(project, request):
    # Nothing is left of the last test's pretence.
    assert (choose_device().type == "cuda") == HAS_GPU
    assert not torch.overrides.has_torch_function([torch.ones(1)])
    if not HAS_GPU:
        request.getfixturevalue("pretend_gpu")


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
def test_each_precision_learns_and_its_checkpoint_captions_anywhere(dtype):
    onmt("train", f"{TRAIN} {TINY} -learning_rate 0.005 -model_dtype {dtype} -average_decay 0.1")
    for device in ("", "-gpu 0", "-gpu 0 -fp32"):
        assert translate(f"-model model_step_150.pt {device}") == lines("val.best")


@pytest.mark.parametrize("model", [STOCK_RNN, STOCK_TRANSFORMER])
def test_stock_models_learn(model):
    onmt("train", f"{TRAIN} {model} -train_steps 250")
    assert translate("-model model_best.pt -gpu 0") == lines("val.best")


@pytest.mark.parametrize(
    "options", ["-n_best 3", "-consensus 20 -n_best 2", "-block_ngram_repeat 2 -n_best 3"]
)
def test_float32_captions_are_the_cpus(options):
    options += " -model words_step_50.pt words_best.pt -fp32"
    assert translate(f"{options} -gpu 0") == translate(options)


def test_training_reaches_the_cpus_weights_and_resumes_from_a_cpus_checkpoint():
    options = f"-data data {TINY} -dropout 0 -attention_dropout 0 -feature_dropout 0 -train_steps 8"
    onmt("train", f"{options} -save_model cpu -save_checkpoint_steps 4")
    onmt("train", f"{options} -save_model whole -gpu_ranks 0")
    onmt("train", "-data data -train_from cpu_step_4.pt -save_model resumed -gpu_ranks 0")
    for name in ("whole", "resumed"):
        expected = weights("cpu_step_8.pt")
        torch.testing.assert_close(weights(f"{name}_step_8.pt"), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_self_critical_training_changes_every_weight_and_keeps_good_captions(dtype):
    onmt("train", f"{TRAIN} -train_from words_best.pt -scst -train_steps 20 -model_dtype {dtype}")
    before, after = weights("words_best.pt"), weights("model_step_20.pt")
    assert not [
        name for name in before if "key.bias" not in name and before[name].equal(after[name])
    ]
    assert translate("-model model_step_20.pt -gpu 0") == lines("val.best")


@pytest.mark.skipif(not HAS_GPU, reason="another process cannot see the pretend GPU")
def test_torchrun_gives_its_process_the_gpu():
    command = "python -m torch.distributed.run --master-addr 127.0.0.1 --no-python onmt_train"
    assert "cuda:0" in shell(f"{command} -data data {TINY} -train_steps 2").stderr


def test_stops_chooses_the_cpus_steps():
    options = "--videos val.videos --features features --refs val.refs.json --precision fp32"
    checkpoints = [f"words_step_{step}.pt" for step in (50, 100, 150)]
    for device in ("cpu", "cuda"):
        main(["stops", *checkpoints, *options.split(), "--device", device, "-o", device])
    on_cpu, on_gpu = ([x.split(",")[:2] for x in lines(f"{d}/stops.csv")] for d in ("cpu", "cuda"))
    assert on_gpu == on_cpu


@pytest.fixture
def colours():
    """Write videos of one colour each, without the ffmpeg program, and their captions."""
    values = {
        "red": (230, 20, 20),
        "green": (20, 200, 20),
        "blue": (20, 20, 230),
        "grey": (99,) * 3,
    }
    Path("videos").mkdir()
    for name, value in values.items():
        picture = av.VideoFrame.from_ndarray(np.full((32, 32, 3), value, np.uint8), format="rgb24")
        with av.open(f"videos/{name}.mp4", "w") as output:
            stream = output.add_stream("mpeg4", rate=1, width=32, height=32)
            for second in range(4):
                picture.pts = second
                output.mux(stream.encode(picture))
            output.mux(stream.encode(None))
    Path("colours.csv").write_text("video,caption\n" + "".join(f"{x},{x}\n" for x in values))
    return list(values)


def test_matching_learns_and_its_features_are_the_cpus(colours, tiny_clip, capsys):
    data = "--videos videos --captions colours.csv"
    options = "--epochs 40 --batch-size 4 --learning-rate 0.001"
    main(f"vtm train {data} -o vtm --backbone {tiny_clip} {options}".split())
    capsys.readouterr()
    main(f"vtm eval {data} --vtm vtm/best.pt --json --allow-tuned-videos".split())
    assert json.loads(capsys.readouterr().out)["text_to_video"]["R@1"] == 100

    for device, precision in [("cpu", "fp32"), ("cuda", "auto")]:
        options = f"--vtm vtm/best.pt --device {device} --precision {precision}"
        main(f"extract videos -o {device} {options}".split())
    for name in colours:
        pair = (torch.from_numpy(read_features(f"{x}/{name}.npy")) for x in ("cpu", "cuda"))
        assert torch.cosine_similarity(*pair).min() > 0.998


def test_caption_goes_from_video_files_to_sentences(colours, tiny_clip, capsys):
    main(f"extract videos -o seen --backbone {tiny_clip}".split())
    Path("names.txt").write_text("\n".join(colours * 4))
    lists = "-src_dir seen -train_src names.txt -train_tgt names.txt"
    onmt("preprocess", f"-data_type vec {lists} -save_data colours")
    onmt("train", f"-data colours {TINY} -learning_rate 0.005 -gpu_ranks 0")
    capsys.readouterr()
    files = [f"videos/{name}.mp4" for name in colours]
    main(["caption", "model_step_300.pt", *files, "--backbone", tiny_clip])
    assert capsys.readouterr().out.split()[1::2] == colours


# The rest need the pretend GPU, also beside a real one.


def test_a_tensor_left_on_the_cpu_is_caught(pretend_gpu, monkeypatch):
    monkeypatch.setattr(Packing, "_tensor", lambda self, values: torch.from_numpy(values))
    assert translate("-model words_best.pt") == lines("val.best")
    with pytest.raises(RuntimeError, match="same device, but .* got cpu and cuda:0"):
        translate("-model words_best.pt -gpu 0")


def test_the_pretend_gpu_refuses_what_cuda_does_in_any_thread(pretend_gpu):
    pretend_gpu.n_cards = 2
    on_cpu = torch.arange(3)
    on_card = on_cpu.cuda()
    assert (on_card[on_cpu] + on_cpu[1]).cpu().numpy().tolist() == [1, 2, 3]
    for fault, message in [
        (lambda: on_card + on_card.to("cuda:1"), "cuda:0 and cuda:1"),
        (lambda: torch.cat([on_card[1:], on_cpu]), "cpu and cuda:0"),
        (lambda: on_cpu[on_card], "indices should be"),
        (lambda: on_card.__setitem__(on_card, on_cpu), "index_put_"),
        (lambda: on_card.numpy(), "on the CPU"),
        (lambda: on_cpu.to("cuda:2"), "invalid device ordinal"),
    ]:
        with ThreadPoolExecutor() as pool, pytest.raises((RuntimeError, TypeError), match=message):
            pool.submit(fault).result()


@pytest.mark.parametrize(("capability", "dtype"), [(6, "float32"), (7, "float16"), (8, "bfloat16")])
def test_the_named_card_is_used_and_its_age_decides_the_precision(
    pretend_gpu, capsys, capability, dtype
):
    pretend_gpu.n_cards, pretend_gpu.capability = 2, (capability, 0)
    translate("-model words_best.pt -gpu 1")
    assert pretend_gpu.used_cards == {1}
    onmt("train", f"{TRAIN} {TINY} -model_dtype auto -train_steps 2")
    assert f"cuda:0 in torch.{dtype}" in capsys.readouterr().err


def test_search_waits_for_the_device_no_more_often_with_more_videos(pretend_gpu):
    Path("many.videos").write_text(Path("val.videos").read_text() * 5)
    n_waits = []
    for videos in ("val.videos", "many.videos"):
        pretend_gpu.waits.clear()
        translate(f"-model words_best.pt -gpu 0 -fp32 -src {videos}")
        n_waits.append(pretend_gpu.waits.total())
    assert 0 < n_waits[0] == n_waits[1]
