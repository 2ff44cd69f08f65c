"""Training in several ways, and keeping the one that does best on the validation videos."""

import logging
import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from onmt_clip4cap.compute.devices import choose_device
from onmt_clip4cap.compute.progress import progress_bar
from onmt_clip4cap.decoding.describing import Describer
from onmt_clip4cap.decoding.loading import LoadedModel, load_model
from onmt_clip4cap.extractors.settings import Hardware
from onmt_clip4cap.fitting.material import Material
from onmt_clip4cap.fitting.start import Start
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.model.building import is_clip4cap
from onmt_clip4cap.storage.torch_files import save_torch_file
from onmt_clip4cap.training.checkpoints import average_checkpoints, load_checkpoint
from onmt_clip4cap.training.launching import train_captioner
from onmt_clip4cap.training.preprocessing import preprocess
from onmt_clip4cap.training.run_files import RunFiles

logger = logging.getLogger(__name__)
commands = logging.getLogger("onmt_clip4cap.training.commands")

FEWEST_TO_CHOOSE = 30  # validation videos; fewer would choose by luck
MANY_CAPTIONS = 20_000  # with which the usual rate and length suit, and a word seen once is noise
N_SAMPLES, N_REPEATS, REWARDED_BATCH = 64, 2, 160
VIDEOS_TO_JUDGE_THE_START, CIDER_OF_A_NEAR_DOMAIN = 200, 0.35
FAR_RATE_AT_WIDTH_256, FAR_BATCH, FAR_EPOCHS, FAR_STEPS = 1.5e-3, 32, 8, (100, 2500)
FAR_LEXICON_BOOST = 0.015
FROM_SCRATCH = {"encoder_type": "clip4cap", "decoder_type": "clip4cap", "rnn_size": 256}


@dataclass(frozen=True)
class Trial:
    """One way of training and searching, and its result."""

    name: str
    checkpoint: Path
    options: dict[str, Any] = field(default_factory=dict)  # of onmt_train
    curve: Mapping[int, Mapping[str, float]] = field(default_factory=dict)  # scores by step
    consensus: int = 0
    score: float = -1.0  # CIDEr on the validation videos


@dataclass(frozen=True)
class Trials:
    material: Material
    start: Start
    folder: Path
    hardware: Hardware
    seed: int

    def __iter__(self) -> Iterator[Trial]:
        """Yield each trial as it ends. Whichever has the highest score is the one to use."""
        captions = self.material.captions
        n_captions = sum(map(len, captions["train"].values()))
        self._preprocess(min_frequency=1 if n_captions < MANY_CAPTIONS else 2)
        best = self._train("usual", self._origin(n_captions))
        if len(captions.get("val", ())) < FEWEST_TO_CHOOSE:
            yield best
            return
        yield (best := self._judged(best))
        if self.start.model and not is_clip4cap(self.start.model.opt):
            return
        usual, n_steps = best, max(best.curve)
        if n_captions < MANY_CAPTIONS:
            longer = usual.options | {"train_steps": 2 * n_steps, "valid_steps": n_steps // 2}
            yield (trial := self._judged(self._train("longer", longer)))
            best = max(best, trial, key=lambda x: x.score)
        if n_captions < MANY_CAPTIONS and self.start.model:
            yield (trial := self._judged(self._averaged(best)))
            best = max(best, trial, key=lambda x: x.score)
        rewarded = {"train_from": best.checkpoint, "scst": True, "batch_size": REWARDED_BATCH}
        rewarded |= {"train_steps": n_steps // 2, "valid_steps": n_steps // 6}
        yield self._judged(self._train("self-critical", rewarded))

    def _averaged(self, trial: Trial) -> Trial:
        """Average the weights of runs from one start, which cancels much of what each overfits."""
        names = [f"{trial.name}-again-{n}" for n in range(1, N_REPEATS + 1)]
        for n, name in enumerate(names, 1):
            self._train(name, trial.options | {"seed": self.seed + 1000 * n})
        members = [str(self._last_step(x)) for x in [trial.name, *names]]
        output = self.folder / "averaged.pt"
        commands.info("%s", shlex.join(["onmt_average_models", "-m", *members, "-o", str(output)]))
        save_torch_file(average_checkpoints(members), output)
        return Trial("averaged", output)

    def _origin(self, n_captions: int) -> dict[str, Any]:
        """Change a start gently if it captions these videos well already, and else freely."""
        if not (model := self.start.model):
            return FROM_SCRATCH
        options: dict[str, Any] = {"train_from": model.source, "reset_optim": "all"}
        if is_clip4cap(model.opt) and n_captions < MANY_CAPTIONS:
            score = self._cider(model, "train", consensus=0, limit=VIDEOS_TO_JUDGE_THE_START)
            logger.info("The start's CIDEr on training videos is %.1f", 100 * score)
            if score < CIDER_OF_A_NEAR_DOMAIN:
                options |= _for_a_far_domain(model.opt, n_captions)
        return options

    def _preprocess(self, min_frequency: int) -> None:
        lists, features = self.material.lists, self.material.features
        options: dict[str, Any] = {
            "data_type": "vec",
            "src_dir": features,
            "save_data": self.folder / "data",
        }
        for split, side in [("train", "train"), ("val", "valid")]:
            if split in self.material.captions:
                options |= {f"{side}_{end}": lists / f"{split}.{end}" for end in ("src", "tgt")}
        arguments = _arguments(
            options | {"tgt_words_min_frequency": min_frequency, "overwrite": True}
        )
        commands.info("%s", shlex.join(["onmt_preprocess", *arguments]))
        preprocess(import_module("onmt.bin.preprocess")._get_parser().parse_args(arguments))

    def _train(self, name: str, choices: dict[str, Any]) -> Trial:
        options: dict[str, Any] = {"data": self.folder / "data", "save_model": self.folder / name}
        options |= {"seed": self.seed, **choices, "keep_checkpoint": 1, "allow_tuned_videos": True}
        if "val" in self.material.captions:
            options["valid_refs"] = self.material.lists / "val.refs.json"
        if self.hardware.precision == "fp32":
            options["model_dtype"] = "fp32"
        on_gpu = ["-gpu_ranks", "0"] * (choose_device(self.hardware.device).type == "cuda")
        commands.info("%s", shlex.join(["onmt_train", *_arguments(options), *on_gpu]))
        with progress_bar(desc=name, unit="step", leave=False) as bar:

            def on_step(step: int, n_steps: int) -> None:
                bar.total = n_steps
                bar.update(step - bar.n)

            chosen = train_captioner(device=self.hardware.device, on_step=on_step, **options)
        assert chosen
        validations = load_checkpoint(self._last_step(name))["optim"]["validations"]
        return Trial(name, chosen, choices, {step: scores for step, *_, scores in validations})

    def _last_step(self, name: str) -> Path:
        return RunFiles(str(self.folder / name)).steps()[-1]

    def _judged(self, trial: Trial) -> Trial:
        """Score a trial with beam search and with consensus, and keep the better."""
        model = load_model(trial.checkpoint, choose_device(self.hardware.device))
        can_agree = model.provenance.word_weights and is_clip4cap(model.opt)
        scores = {n: self._cider(model, "val", n) for n in ((0, N_SAMPLES) if can_agree else (0,))}
        consensus = max(scores, key=scores.__getitem__)
        return replace(trial, consensus=consensus, score=scores[consensus])

    def _cider(
        self, model: LoadedModel, split: str, consensus: int, limit: int | None = None
    ) -> float:
        references = dict(islice(self.material.captions[split].items(), limit))
        if len(references) < 2:
            return 0
        describe = Describer(model, self.hardware.precision, consensus)
        said = (x.caption for x in describe(self.material.read(references), model.source))
        captions = dict(zip(references, said, strict=True))
        return Scorer(references, ["cider"]).score(captions).overall["CIDEr"]


def _for_a_far_domain(opt: Namespace, n_captions: int) -> dict[str, Any]:
    n_steps = min(max(FAR_EPOCHS * n_captions // FAR_BATCH, FAR_STEPS[0]), FAR_STEPS[1])
    return {
        "learning_rate": FAR_RATE_AT_WIDTH_256 * 256 / max(opt.dec_rnn_size, 256),
        "lexicon_boost": FAR_LEXICON_BOOST * bool(vars(opt).get("lexicon_size")),
        "loss_temperature": 1.0,
        "batch_size": FAR_BATCH,
        "train_steps": n_steps,
        "valid_steps": n_steps // 4,
    }


def _arguments(options: Mapping[str, Any]) -> list[str]:
    return [f"-{name}" if x is True else f"--{name}={x}" for name, x in options.items()]
