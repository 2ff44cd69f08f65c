"""Ask the image model what words mean, and what compression does to a frame's features."""

import argparse
import io
from pathlib import Path

import av
import numpy as np
import torch
from nouns import ordinary_words, visible_nouns
from PIL import Image
from scenes import SETTINGS, with_article
from sources import BACKBONE, Sources
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from onmt_clip4cap.compute.devices import choose_device, fastest_dtype
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.backbones.text_tower import load_tokenizer
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.settings import Sampling
from onmt_clip4cap.extractors.video.files import videos_in
from onmt_clip4cap.extractors.video.sources import frame_pictures
from onmt_clip4cap.storage.torch_files import save_torch_file

FEWEST_VIDEOS = 25  # whose captions have a word, for it to join the nouns in the lexicon
N_SAMPLES, SAMPLE_SIZE, JPEG_QUALITY, H264_CRF = 20, (320, 240), 75, 32


@torch.no_grad()
def embed(*groups: list[str]) -> list[Tensor]:
    """Return unit vectors of what sets each text apart from the others in its group."""
    device, tokenize = choose_device(), load_tokenizer(BACKBONE)
    tower = load_backbone(BACKBONE).model.get_submodule("text").to(device, fastest_dtype(device))
    results = []
    for texts in groups:
        batches = tqdm(tokenize(texts).to(device).split(32), unit="batch", disable=None)
        vectors = normalize(torch.cat([tower(batch).float().cpu() for batch in batches]))
        results.append(normalize(vectors - vectors.mean(dim=0)))
    return results


def as_jpeg(picture: Image.Image) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return Image.open(file)


def as_h264(picture: Image.Image) -> Image.Image:
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=3, options={"crf": str(H264_CRF)})
        stream.width, stream.height = picture.size
        container.mux(stream.encode(av.VideoFrame.from_image(picture)) + stream.encode())
    with av.open(io.BytesIO(file.getvalue()), "r") as container:
        return next(container.decode(video=0)).to_image()


def compression_shifts(videos: list[Path]) -> dict[str, Tensor]:
    """Return how far each kind of compression moves a frame's unit vector, on average."""
    encoder, pictures = VideoEncoder(BACKBONE), []
    for video in videos[:N_SAMPLES]:
        with av.open(str(video)) as container:
            small = [x.to_image().resize(SAMPLE_SIZE) for x in container.decode(video=0)]
        pictures += [small[len(small) * sixths // 6] for sixths in (1, 3, 5)]

    def mean(some: list[Image.Image]) -> Tensor:
        frames = frame_pictures(some, Sampling(max_frames=0), encoder.reader.framing)
        return normalize(torch.from_numpy(encoder.encode_frames(np.array(frames)))).mean(dim=0)

    plain, kinds = mean(pictures), {"jpeg": as_jpeg, "h264": as_h264}
    return {name: mean([*map(change, pictures)]) - plain for name, change in kinds.items()}


def main(args: argparse.Namespace) -> None:
    sources = Sources(args.work, args.features)
    nouns, (ordinary, _) = visible_nouns(args.wordnet, sources.uses), ordinary_words(args.wordnet)
    # No names: the model must not tell who somebody is by a likeness.
    common = {x for x, n in sources.n_videos_with.items() if n >= FEWEST_VIDEOS and x in ordinary}
    words = [*nouns, *sorted(common - nouns.keys())]
    prompts = [f"a photo of {with_article(x) if x in nouns else x}" for x in words]
    places = [f"a photo of something {'that ' * x.startswith('is ')}{x}" for x in SETTINGS]
    embeddings, settings = embed(prompts, places)
    measured = {"words": words, "embeddings": embeddings, "settings": settings}
    save_torch_file(
        measured | compression_shifts(videos_in(args.samples)), args.work / "measured.pt"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("work", "features", "wordnet", "samples"):
        parser.add_argument(name, type=Path)
    main(parser.parse_args())
