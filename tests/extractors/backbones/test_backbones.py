import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image
from pretrained_files import TINY_CLIP, write_clip

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.loading import is_built_in, is_same_backbone, load_backbone
from onmt_clip4cap.extractors.backbones.open_clip_timm import timm_model_name
from onmt_clip4cap.extractors.backbones.presets import PRESETS, Preset
from onmt_clip4cap.extractors.backbones.text_tower import encode_tokens
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, Hardware
from onmt_clip4cap.extractors.vtm.matcher import Matcher
from onmt_clip4cap.storage.manifests import BackboneId

SIGLIP = "ViT-B-16-SigLIP2/webli"
FP32 = Hardware(device="cpu", precision="fp32")


@pytest.fixture
def still(tmp_path, ffmpeg):
    """A video, and its only frame as a picture."""
    video = tmp_path / "a.mp4"
    ffmpeg("-f", "lavfi", "-i", "mandelbrot=s=400x260", "-frames", 1, "-pix_fmt", "yuv420p", video)
    ffmpeg("-i", video, tmp_path / "a.png")
    return video, Image.open(tmp_path / "a.png")


def cosine(features, expected):
    return torch.cosine_similarity(torch.from_numpy(features), expected).min().item()


def assert_encodes_like_open_clip(backbone):
    clip, size = backbone.model, backbone.framing.size
    frames = torch.randint(256, (3, size, size, 3), dtype=torch.uint8)
    pixels = (frames / 255 - torch.tensor(backbone.mean)) / torch.tensor(backbone.std)
    expected = clip.encode_image(pixels.permute(0, 3, 1, 2))
    torch.testing.assert_close(backbone.encode(frames), expected, atol=1e-4, rtol=0)
    encoder = VideoEncoder((backbone, BackboneId("", "")), hardware=FP32)
    np.testing.assert_allclose(encoder.encode_frames(frames.numpy()), expected.detach(), atol=1e-4)
    tokens = open_clip.tokenize(["a dog", "two people talk about a film", ""])
    torch.testing.assert_close(encode_tokens(clip, tokens), clip.encode_text(tokens))


@pytest.mark.parametrize(
    ("quick_gelu", "vision", "text", "is_ours"),
    [
        (True, {}, {}, True),
        (False, {"mlp_ratio": 2.5}, {}, True),
        (False, {"pool_type": "avg"}, {"no_causal_mask": True}, False),
        (False, {"ls_init_value": 0.1}, {}, False),
        (False, {"no_ln_pre": True}, {}, False),
        (False, {"norm_kwargs": {"eps": 0.1}}, {}, False),
        (False, {"act_kwargs": {"approximate": "tanh"}}, {}, False),
        (False, {"patch_size": 7}, {}, False),
    ],
)
def test_every_design_of_tower_equals_open_clips(tmp_path, quick_gelu, vision, text, is_ours):
    config = {**TINY_CLIP, "quick_gelu": quick_gelu}
    config["vision_cfg"], config["text_cfg"] = (
        config["vision_cfg"] | vision,
        config["text_cfg"] | text,
    )
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    state = open_clip.CLIP(**config).state_dict()
    state = {name: value + 0.1 * torch.randn_like(value) for name, value in state.items()}
    backbone = load_backbone(f"local-dir:{tmp_path}", state)
    assert (backbone.sizes is not None) == is_ours
    assert_encodes_like_open_clip(backbone)


def test_the_default_read_directly_is_the_model_that_open_clip_builds():
    direct, built = load_backbone(DEFAULT_BACKBONE), load_backbone("ViT-B-32/openai")
    assert replace(direct, source=None) == replace(built, source=None)
    assert direct.digest() == built.digest()
    assert direct.digest().startswith("9a91dd809f8b")  # as in stored manifests
    assert_encodes_like_open_clip(direct)


def test_siglip_read_directly_is_the_model_that_open_clip_builds(still):
    direct = load_backbone(SIGLIP)
    assert direct.digest().startswith("0589e415cb22")  # as in stored manifests
    frames = np.stack([np.asarray(still[1].resize((224, 224)).rotate(x)) for x in (0, 90)])
    exact, quick = (
        VideoEncoder((direct, BackboneId("", "")), hardware=x).encode_frames(frames)
        for x in (FP32, Hardware("cpu"))
    )
    built = load_backbone("hf-hub:timm/ViT-B-16-SigLIP2")
    assert (built.framing, *built.mean, *built.std) == (direct.framing, *direct.mean, *direct.std)
    with torch.no_grad():
        expected = built.encode(torch.from_numpy(frames))
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    assert cosine(quick, expected) > 0.998


@pytest.mark.parametrize("name", PRESETS)
def test_presets_need_neither_open_clip_nor_timm(still, name):
    check = (
        "import sys; from onmt_clip4cap.extractors.extraction import VideoEncoder; "
        "VideoEncoder(sys.argv[2]).encode_video(sys.argv[1]); "
        "sys.exit(bool({'open_clip', 'timm', 'torchvision'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", check, still[0], name], check=True)


@pytest.mark.skipif(not torch.cpu._is_vnni_supported(), reason="the processor has no VNNI")
def test_a_processor_without_bfloat16_gets_int8_close_to_float32(tmp_path, ffmpeg, monkeypatch):
    video = tmp_path / "a.mp4"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=320x240:r=1:d=4", video)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    encoder = VideoEncoder(hardware=Hardware("cpu"))
    assert encoder.manifest.precisions == ("int8",)
    features, exact = encoder.encode_video(video), VideoEncoder(hardware=FP32).encode_video(video)
    assert cosine(features, torch.from_numpy(exact)) > 0.997
    first = next(encoder.reader.frames(video))
    np.testing.assert_array_equal(encoder.encode_frames(first[None]), features[:1])


def test_int8_is_kept_to_the_model_that_it_was_checked_on(tiny_clip, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert VideoEncoder(tiny_clip, hardware=Hardware("cpu")).manifest.precisions == ("float32",)
    with pytest.raises(InputError, match="int8 needs .* a model that is known to suit it"):
        VideoEncoder(tiny_clip, hardware=Hardware("cpu", "int8"))


def test_one_more_row_makes_a_preset(tiny_clip, monkeypatch):
    built = load_backbone(tiny_clip)
    file = tiny_clip.removeprefix("local-dir:"), "open_clip_model.safetensors"
    monkeypatch.setitem(PRESETS, "tiny", Preset(file, built.sizes, built.framing))
    preset, frames = load_backbone("tiny"), torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    assert is_built_in("tiny") and preset.digest() == built.digest()
    torch.testing.assert_close(preset.encode(frames), built.encode(frames))


def test_loading_gives_the_weights_that_open_clip_loads(tiny_clip):
    expected = open_clip.create_model(tiny_clip).state_dict()
    torch.testing.assert_close(load_backbone(tiny_clip).model.state_dict(), expected)


def test_openais_weights_get_quickgelu_whatever_the_name(still):
    video, picture = still
    clip, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    with torch.no_grad():
        expected = clip.eval().encode_image(preprocess(picture)[None])
    encoder = VideoEncoder("ViT-B-32/openai")
    assert encoder.manifest.weights.backbone == DEFAULT_BACKBONE
    features = encoder.encode_video(video)
    assert cosine(features, expected) > 0.998
    assert np.linalg.norm(features) == pytest.approx(expected.norm().item(), rel=0.01)


def test_openais_weights_get_quickgelu_from_timm_too():
    right = "vit_base_patch32_clip_quickgelu_224.openai"
    assert timm_model_name("vit_base_patch32_clip_224.openai") == timm_model_name(right) == right
    assert "quickgelu" not in timm_model_name("vit_base_patch32_clip_224.laion2b")


def test_a_timm_model_gets_its_own_preprocessing(still):
    video, picture = still
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model(preprocess(picture)[None])
    assert cosine(VideoEncoder("timm/resnet18.a1_in1k").encode_video(video), expected) > 0.998


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-B/32", "not a backbone; name one like"),
        ("ViT-B-32", "choose from ViT-B-32/openai"),
        ("ViT-B-32/weights.pt", "does not name published weights"),
        ("timm/no_such_net", "cannot load the backbone timm/no_such_net"),
        ("local-dir:absent", "cannot load the backbone local-dir:absent"),
    ],
)
def test_an_unknown_backbone_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_backbone(name)


def test_a_model_without_weights_is_refused_not_left_random(tiny_clip, tmp_path):
    config = "open_clip_config.json"
    (tmp_path / config).symlink_to(f"{tiny_clip.removeprefix('local-dir:')}/{config}")
    with pytest.raises(InputError, match="could not be loaded"):
        load_backbone(f"local-dir:{tmp_path}")


def test_a_coca_gives_its_image_vectors_and_is_not_taken_for_matching(tmp_path):
    config = {**TINY_CLIP, "custom_text": True, "multimodal_cfg": TINY_CLIP["text_cfg"]}
    pooling = {"attentional_pool": True, "attn_pooler_heads": 2, "output_tokens": True}
    config["vision_cfg"] = config["vision_cfg"] | pooling
    config["text_cfg"] = config["text_cfg"] | {"embed_cls": True, "output_tokens": True}
    name = write_clip(tmp_path / "coca", 0, config)
    backbone, frames = load_backbone(name), torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    pixels = (frames / 255 - torch.tensor(backbone.mean)) / torch.tensor(backbone.std)
    coca = open_clip.create_model(name).eval()
    expected = coca.encode_image(pixels.permute(0, 3, 1, 2), normalize=False).detach()
    features = VideoEncoder(name, hardware=FP32).encode_frames(frames.numpy())
    np.testing.assert_allclose(features, expected, atol=1e-4)
    with pytest.raises(InputError, match="coca can only extract features"):
        Matcher(backbone, torch.device("cpu"), torch.float32)


def test_a_backbone_is_the_same_under_its_other_names():
    assert is_same_backbone("ViT-B-32/openai", DEFAULT_BACKBONE)
    assert not is_same_backbone("ViT-B-32/laion2b_s34b_b79k", DEFAULT_BACKBONE)
    assert not is_same_backbone("local-dir:clip", DEFAULT_BACKBONE)


def test_a_video_opens_whatever_the_encoding_of_its_tags(tmp_path, ffmpeg, tiny_clip):
    title = os.fsdecode("title=café".encode("latin-1"))
    tags = ["-metadata", title, "-metadata:s:v", title]
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=64x64:r=1:d=2", *tags, tmp_path / "a.mkv")
    assert len(VideoEncoder(tiny_clip).encode_video(tmp_path / "a.mkv")) == 2


class DroppingHub(BaseHTTPRequestHandler):
    """Has every file, and hangs up before sending any of it."""

    def do_GET(self):
        self.send_response(200)
        for header in [("Content-Length", "1000"), ("ETag", "a" * 40), ("X-Repo-Commit", "b" * 40)]:
            self.send_header(*header)
        self.end_headers()

    do_HEAD = do_GET


DOWNLOADS = """
import time
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE
from onmt_clip4cap.storage.hub import model_file

time.sleep = lambda _: None  # between retries
for download, *arguments in [(model_file, "a/b", "vocab.txt"), (load_backbone, DEFAULT_BACKBONE)]:
    try:
        download(*arguments)
    except InputError as error:
        print(error)
"""


def test_a_dropped_download_gives_one_message(tmp_path):
    with HTTPServer(("127.0.0.1", 0), DroppingHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        variables |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        variables |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        command = [sys.executable, "-c", DOWNLOADS]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        hub.shutdown()
    assert result.returncode == 0, result.stderr
    words, backbone = result.stdout.splitlines()
    assert words.startswith("cannot get vocab.txt from a/b") and "1000" in words
    assert backbone.startswith("cannot get open_clip_model.safetensors from timm/")
