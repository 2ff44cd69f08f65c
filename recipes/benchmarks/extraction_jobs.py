"""The pieces of work that extraction.py runs, each in a new process.

Each imports only what it needs, since the baseline's start-up is timed too.
"""

import argparse
import json
import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from timing import timed

from onmt_clip4cap.extractors.sampling import thin_evenly
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, Hardware, Sampling

ARCHITECTURE, WEIGHTS = DEFAULT_BACKBONE.split("/")
N_RECHECKED = 10  # videos
GFLOP_A_FRAME = 8.2  # of the whole tower's 8.8, once the last block serves the class token alone
GROUP_FRAMES = 250  # from one key frame to the next: x264's default


@dataclass
class Jobs:
    hardware: Hardware
    vtm: str | None

    def write_random_weights(self, path: str) -> None:
        import open_clip
        import torch

        from onmt_clip4cap.extractors.backbones.loading import load_backbone
        from onmt_clip4cap.extractors.backbones.tuned import describe_tuned

        torch.manual_seed(0)
        state = open_clip.create_model(ARCHITECTURE).state_dict()
        torch.save(describe_tuned(load_backbone(DEFAULT_BACKBONE, state), tuned_on=()), path)

    def write_short_videos(self, folder: str, count: int) -> None:
        """Copy one video of MSR-VTT's original size and usual length."""
        Path(folder).mkdir()
        first = Path(folder, "0.mp4")
        encode_pattern(first, 320, 240, n_frames=450, bit_rate=400_000)
        for number in range(1, count):
            shutil.copy(first, first.with_stem(str(number)))

    def write_long_video(self, path: str, minutes: int) -> None:
        """Encode one group of pictures, and repeat it."""
        import av

        group = Path(path).with_name("group.mp4")
        if not group.exists():
            encode_pattern(group, 1920, 1080, GROUP_FRAMES, bit_rate=5_000_000)
        with av.open(path, "w") as output, av.open(group) as template:
            stream = output.add_stream_from_template(template.streams.video[0])
            for repeat in range(minutes * 60 * 30 // GROUP_FRAMES):
                template.seek(0)
                shift = repeat * (template.streams.video[0].duration or 0)
                for packet in template.demux():
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        output.mux(packet)

    def extract_baseline(self, videos: list[str], folder: str) -> float:
        """One seek a frame, Pillow's preprocessing, and one float32 batch a video."""
        import torch

        clip, preprocess, device = self._open_clip()
        Path(folder).mkdir(parents=True)

        @torch.inference_mode()
        def extract() -> None:
            for video in map(Path, videos):
                pixels = torch.stack([preprocess(picture) for picture in read_pictures(video)])
                features = clip.encode_image(pixels.to(device)).cpu()
                np.save(Path(folder, f"{video.stem}.npy"), features)

        return timed(extract)[0]

    def extract_ours(self, videos: list[str], folder: str) -> dict[str, float]:
        from onmt_clip4cap.extractors.extraction import fill_folder
        from onmt_clip4cap.extractors.video.read_ahead import decode_ahead
        from onmt_clip4cap.extractors.video.workers import stop_idle_workers

        encoder, paths = self._encoder(), [Path(video) for video in videos]
        found = {"seconds": timed(lambda: fill_folder(Path(folder), paths, encoder))[0]}
        found["worker_gigabytes"] = max(map(peak_gigabytes, child_ids()))
        stop_idle_workers()
        if encoder.device.type != "cpu":  # where decoding should be the limit
            decoded = (list(frames) for _, frames in decode_ahead(paths, encoder.reader))
            found["decoding_seconds"] = timed(lambda: sum(map(len, decoded)))[0]
        return found

    def time_encoders(self) -> dict[str, Any]:
        import torch

        (clip, _, device), encoder = self._open_clip(), self._encoder()
        shape = (encoder.batch_frames, 224, 224, 3)
        frames = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        pixels = torch.from_numpy(frames).permute(0, 3, 1, 2).contiguous() / 255
        sides: dict[str, Callable[[], object]] = {
            "ours": lambda: encoder.encode_frames(frames),
            "baseline": lambda: clip.encode_image(pixels.to(device)).cpu(),
        }
        with torch.inference_mode():  # the median leaves out the slow first call
            seconds = {side: timed(encode, repeats=5)[0] for side, encode in sides.items()}
        [precision] = encoder.manifest.precisions
        return {**seconds, "n_frames": len(frames), "precision": precision, "gflop": GFLOP_A_FRAME}

    def compare(self, videos: list[str], folders: list[str], captions: str | None) -> dict:
        from onmt_clip4cap.features import read_features

        ids = [Path(video).stem for video in videos]
        sides = [[read_features(f"{folder}/{id_}.npy") for id_ in ids] for folder in folders]
        by_video = list(map(cosines_of, *sides))
        cosines = np.concatenate(by_video)
        furthest = np.argsort([x.min() for x in by_video])[:N_RECHECKED]
        recalls = self._recalls(ids, sides, captions) if captions else []
        return {
            "n_frames": len(cosines),
            "mean": cosines.mean(),
            "worst": cosines.min(),
            "worst_on_same_frames": self._recheck({videos[i]: sides[1][i] for i in furthest}),
            "recalls": recalls,
        }

    def _recheck(self, features: dict[str, np.ndarray]) -> float:
        """Give the worst cosine to open_clip on our own frames, which Pillow has not resized."""
        import torch
        from PIL import Image

        (clip, preprocess, device), reader = self._open_clip(), self._encoder().reader
        worst = 1.0
        for video, ours in features.items():
            pixels = torch.stack([preprocess(Image.fromarray(x)) for x in reader.frames(video)])
            with torch.inference_mode():
                theirs = clip.encode_image(pixels.to(device)).cpu().numpy()
            worst = min(worst, cosines_of(theirs, ours).min())
        return worst

    def _recalls(self, ids: list[str], sides: list[list[np.ndarray]], file: str) -> list[float]:
        """Give each side's text-to-video R@1, for the same captions' vectors."""
        import torch

        from onmt_clip4cap.compute.devices import choose_device, choose_dtype
        from onmt_clip4cap.corpora.annotations import read_references
        from onmt_clip4cap.extractors.backbones.tuned import load_weights
        from onmt_clip4cap.extractors.vtm.loss import mean_pool
        from onmt_clip4cap.extractors.vtm.matcher import Matcher
        from onmt_clip4cap.extractors.vtm.retrieval import score_retrieval

        references = read_references(file, ids)
        device = choose_device(self.hardware.device)
        dtype = choose_dtype(self.hardware.precision, device)
        matcher = Matcher(load_weights(None, self.vtm)[0], device, dtype)
        captions = matcher.embed_captions([text for id_ in ids for text in references[id_]]).cpu()
        owners = torch.repeat_interleave(torch.tensor([len(references[id_]) for id_ in ids]))
        n_frames = torch.tensor([len(features) for features in sides[0]])
        pooled = (mean_pool(torch.from_numpy(np.concatenate(side)), n_frames) for side in sides)
        return [score_retrieval(captions, side, owners)["text_to_video"]["R@1"] for side in pooled]

    def _encoder(self) -> Any:
        from onmt_clip4cap.extractors.encoder import VideoEncoder

        return VideoEncoder(vtm=self.vtm, hardware=self.hardware)

    def _open_clip(self) -> tuple[Any, Any, Any]:
        import open_clip
        import torch

        from onmt_clip4cap.compute.devices import choose_device

        device = choose_device(self.hardware.device)
        clip, _, preprocess = open_clip.create_model_and_transforms(
            ARCHITECTURE, None if self.vtm else WEIGHTS, device=device
        )
        if self.vtm:
            clip.load_state_dict(torch.load(self.vtm, weights_only=True)["state_dict"])
        return clip.eval(), preprocess, device


def cosines_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    pair = np.array([first, second], dtype=float)
    return pair.prod(0).sum(1) / np.linalg.norm(pair, axis=2).prod(0)


def read_pictures(path: Path) -> Iterator[Any]:
    """Seek to the frames that we take. Unlike CLIP4Clip, skip the others and mind pixel shape."""
    import cv2
    from PIL import Image

    capture = cv2.VideoCapture(str(path))
    rate = capture.get(cv2.CAP_PROP_FPS)
    n_seconds = int((capture.get(cv2.CAP_PROP_FRAME_COUNT) - 1) / rate + 1e-6) + 1
    stretch = capture.get(cv2.CAP_PROP_SAR_NUM) / (capture.get(cv2.CAP_PROP_SAR_DEN) or 1) or 1
    for second in thin_evenly(n_seconds, Sampling.max_frames):
        capture.set(cv2.CAP_PROP_POS_FRAMES, math.ceil(second * rate - 1e-6))
        picture = Image.fromarray(cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2RGB))
        yield picture.resize((int(picture.width * stretch + 1e-6), picture.height))


def encode_pattern(path: Path, width: int, height: int, n_frames: int, bit_rate: int) -> None:
    """Write a moving, grainy picture in H.264, with x264's usual B-frames."""
    import av

    pattern = f"testsrc2=s={width}x{height}:r=30,noise=alls=3:allf=t"
    with av.open(pattern, format="lavfi") as source, av.open(path, "w") as output:
        options = {"preset": "veryfast", "g": str(GROUP_FRAMES), "sc_threshold": "0"}
        stream = output.add_stream("libx264", 30, options)
        stream.width, stream.height, stream.bit_rate = width, height, bit_rate
        for _, frame in zip(range(n_frames), source.decode(video=0), strict=False):
            frame.pict_type = av.video.frame.PictureType.NONE
            output.mux(stream.encode(frame))
        output.mux(stream.encode())


def child_ids() -> list[str]:
    files = Path("/proc/self/task").glob("*/children")
    return " ".join(file.read_text() for file in files).split()


def peak_gigabytes(process_id: str) -> float:
    status = Path("/proc", process_id, "status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("arguments", type=json.loads)
    for option in ("--device", "--precision", "--vtm"):
        parser.add_argument(option)
    args = parser.parse_args()
    jobs = Jobs(Hardware(args.device, args.precision), args.vtm)
    print(json.dumps(getattr(jobs, args.job)(**args.arguments)))


if __name__ == "__main__":
    main()
