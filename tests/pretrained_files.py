"""Small random weights in the layouts of CLIP, SigLIP, UniVL and BERT."""

import json

import torch
from safetensors.torch import save_file

WIDTH, WIDE, N_TOKENS = 8, 12, 15
TINY_CLIP = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
}
TINY_SIGLIP = {
    "embed_dim": 16,
    "init_logit_bias": -10,
    "custom_text": True,
    "vision_cfg": {
        "image_size": 160,
        "timm_model_name": "test_vit",
        "timm_pool": "avg",
        "timm_proj": "linear",
    },
    "text_cfg": TINY_CLIP["text_cfg"]
    | {
        "context_length": 8,
        "vocab_size": 16,
        "hf_tokenizer_name": "the folder's own",
        "tokenizer_kwargs": {"clean": "canonicalize"},
        "no_causal_mask": True,
        "pool_type": "last",
    },
}


def write_clip(folder, seed, config=TINY_CLIP):
    import open_clip

    torch.manual_seed(seed)
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def write_siglip(folder, words):
    """Write a SigLIP whose tokens are ``<unk>``, ``<eos>``, ``<pad>`` and then these words."""
    name = write_clip(folder, 0, TINY_SIGLIP)
    ids = {token: i for i, token in enumerate(["<unk>", "<eos>", "<pad>", *words])}
    ended = [
        {"Sequence": {"id": "A", "type_id": 0}},
        {"SpecialToken": {"id": "<eos>", "type_id": 0}},
    ]
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": ended,
            "pair": [*ended, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}},
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
    return name


def module(name, *shape):
    return {f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])}


def layer(name, attentions):
    tensors = module(f"{name}.intermediate.dense", WIDE, WIDTH)
    tensors |= module(f"{name}.output.dense", WIDTH, WIDE) | module(
        f"{name}.output.LayerNorm", WIDTH
    )
    for block, inner in attentions:
        for part in (f"{inner}.query", f"{inner}.key", f"{inner}.value", "output.dense"):
            tensors |= module(f"{name}.{block}.{part}", WIDTH, WIDTH)
        tensors |= module(f"{name}.{block}.output.LayerNorm", WIDTH)
    return tensors


def text_parts(embeddings, head, n_tokens=N_TOKENS):
    return {
        f"{embeddings}.word_embeddings.weight": torch.randn(n_tokens, WIDTH),
        f"{embeddings}.position_embeddings.weight": torch.randn(30, WIDTH),
        **module(f"{embeddings}.LayerNorm", WIDTH),
        **module(f"{head}.transform.dense", WIDTH, WIDTH),
        **module(f"{head}.transform.LayerNorm", WIDTH),
        f"{head}.bias": torch.randn(n_tokens),
    }


def univl_tensors(n_tokens=N_TOKENS):
    """Random tensors under UniVL's names: 6 + 3 layers, for 24-wide frames."""
    torch.manual_seed(0)
    tensors = module("normalize_video.visual_norm2d", 24)
    tensors |= module("visual.embeddings.word_embeddings", WIDTH, 24)
    tensors |= module("visual.embeddings.LayerNorm", WIDTH)
    tensors["visual.embeddings.position_embeddings.weight"] = torch.randn(25, WIDTH)
    for i in range(6):
        tensors |= layer(f"visual.encoder.layer.{i}", [("attention", "self")])
    for i in range(3):
        tensors |= layer(f"decoder.decoder.layer.{i}", [("slf_attn", "att"), ("enc_attn", "att")])
    tensors |= text_parts("decoder.embeddings", "decoder.classifier.cls.predictions", n_tokens)
    return tensors | text_parts("bert.embeddings", "cls.predictions", n_tokens)
