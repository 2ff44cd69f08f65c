"""Caption a folder's videos with SmolVLM2, and print them as ``clip4cap caption`` prints JSON."""

import json
import sys
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
PROMPT = "These are frames of one video. Describe the video in one short sentence."
N_FRAMES, BATCH_SIZE, MAX_TOKENS = 4, 8, 32


def frames_of(video: Path) -> list[Image.Image]:
    with av.open(str(video)) as container:
        frames = list(container.decode(video=0))
    middles = np.linspace(0, len(frames), 2 * N_FRAMES + 1)[1::2].astype(int)
    return [frames[index].to_image() for index in np.unique(middles)]


def main(videos: list[Path]) -> None:
    processor = AutoProcessor.from_pretrained(MODEL)
    processor.image_processor.do_image_splitting, processor.tokenizer.padding_side = False, "left"
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.bfloat16).eval()
    captions = []
    for first in range(0, len(videos), BATCH_SIZE):
        images = [frames_of(video) for video in videos[first : first + BATCH_SIZE]]
        contents = [
            [{"type": "image"}] * len(x) + [{"type": "text", "text": PROMPT}] for x in images
        ]
        chats = [[{"role": "user", "content": content}] for content in contents]
        prompts = processor.apply_chat_template(chats, add_generation_prompt=True)
        inputs = processor(text=prompts, images=images, padding=True, return_tensors="pt")
        ids = model.generate(
            **inputs.to(torch.bfloat16), max_new_tokens=MAX_TOKENS, do_sample=False
        )
        new_ids = ids[:, inputs["input_ids"].shape[1] :]
        captions += processor.batch_decode(new_ids, skip_special_tokens=True)
    pairs = zip(videos, captions, strict=True)
    print(json.dumps([{"image_id": video.stem, "caption": text.strip()} for video, text in pairs]))


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
