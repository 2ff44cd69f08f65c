import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones import load_backbone, timm_model_name
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, Hardware
from onmt_clip4cap.extractors.towers import encode_pixels, encode_tokens

FP32 = Hardware(device="cpu", precision="fp32")


@pytest.fixture
def still(tmp_path, ffmpeg):
    """A video, and its only frame as a picture."""
    video = tmp_path / "a.mp4"
    ffmpeg("-f", "lavfi", "-i", "mandelbrot=s=400x260", "-frames", 1, "-pix_fmt", "yuv420p", video)
    ffmpeg("-i", video, tmp_path / "a.png")
    return video, Image.open(tmp_path / "a.png")


def cosine(features, expected):
    return torch.cosine_similarity(torch.from_numpy(features), expected).item()


def test_the_shortened_towers_equal_open_clips(tiny_clip):
    clip = load_backbone(tiny_clip).model
    pixels = torch.randn(3, 3, 32, 32)
    tokens = open_clip.tokenize(["a dog", "two people talk about a film", ""])
    torch.testing.assert_close(encode_pixels(clip.visual, pixels), clip.encode_image(pixels))
    torch.testing.assert_close(encode_tokens(clip, tokens), clip.encode_text(tokens))


def test_towers_of_other_designs_run_unshortened():
    vision = {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8, "pool_type": "avg"}
    text = {"width": 16, "heads": 2, "layers": 1, "no_causal_mask": True}
    clip = open_clip.CLIP(8, vision, text)
    pixels, tokens = torch.randn(2, 3, 32, 32), open_clip.tokenize(["a dog"])
    torch.testing.assert_close(encode_pixels(clip.visual, pixels), clip.encode_image(pixels))
    torch.testing.assert_close(encode_tokens(clip, tokens), clip.encode_text(tokens))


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
