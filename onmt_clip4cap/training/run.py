"""``onmt_train -model_type vec``: from options to a running trainer."""

import logging
import math
import re
import secrets
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import torch
import torch.distributed as dist
from onmt.models import NMTModel
from onmt.utils.parse import ArgumentParser

from onmt_clip4cap.decoding.translator import CaptionTranslator
from onmt_clip4cap.devices import choose_dtype
from onmt_clip4cap.errors import InputError, host_checks
from onmt_clip4cap.feature_lists import check_same_origin
from onmt_clip4cap.metrics.cider import WordWeights
from onmt_clip4cap.metrics.comparison import Captions
from onmt_clip4cap.metrics.names import METRIC_KEYS, SCORING_METRICS
from onmt_clip4cap.metrics.score_files import references_of
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.model.building import build_model, is_clip4cap
from onmt_clip4cap.model.pretrained import Pretrained, read_bert, read_univl
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.processes import Process
from onmt_clip4cap.training.batches import BatchPlan, Examples
from onmt_clip4cap.training.checkpoints import Checkpoint, load_checkpoint, trained_on
from onmt_clip4cap.training.losses import build_loss
from onmt_clip4cap.training.self_critical import SelfCriticalLoss, one_caption_a_video
from onmt_clip4cap.training.settings import Settings
from onmt_clip4cap.training.shards import Corpus, join_corpora, load_corpus, load_fields, shard_name
from onmt_clip4cap.training.trainer import Trainer
from onmt_clip4cap.training.validation import CaptionScoring

logger = logging.getLogger(__name__)


def train(opt: Namespace, device: torch.device, process: Process) -> None:
    """Train as one process of a job. All input is checked before the first step."""
    with ExitStack() as resources:
        _build_trainer(opt, device, process, resources).train()


def _build_trainer(
    opt: Namespace, device: torch.device, process: Process, resources: ExitStack
) -> Trainer:
    settings = Settings(opt)
    checkpoint = load_checkpoint(opt.train_from) if opt.train_from else None
    pretrained = None if checkpoint else _read_pretrained(opt)
    fields = checkpoint["vocab"] if checkpoint else load_fields(f"{opt.data}.vocab.pt")
    vocabulary = Vocabulary(fields)
    _settle_options(settings, checkpoint, pretrained, vocabulary, process)
    resumed = checkpoint["optim"] if checkpoint and opt.reset_optim != "all" else None

    corpora = [_load_training_corpus(opt.data, corpus_id) for corpus_id in opt.data_ids]
    corpus, valid = join_corpora(corpora, opt.data), load_corpus(opt.data, "valid")
    _check_corpora(settings, corpus, valid, checkpoint)
    references = corpus.captions_by_video()
    word_weights = _word_weights(references)  # before the features are copied: both take room
    if opt.scst:
        corpora = list(map(one_caption_a_video, corpora))
    plan = _plan_batches(opt, corpora, vocabulary, device, process)
    steps_per_epoch = math.ceil(len(plan.epoch(0)) / max(opt.accum_count))
    settings.settle_length(steps_per_epoch, resumed["training_step"] - 1 if resumed else 0)
    settings.settle_feature_dropout(plan.examples.some_frames())

    torch.manual_seed(opt.seed)
    model = build_model(opt, fields, checkpoint)
    if pretrained:
        pretrained.load_into(model)
    dtype = _training_dtype(opt.model_dtype, device)

    examples = Examples(valid, vocabulary, opt, device) if valid else None
    scoring = None
    if valid and examples and opt.valid_refs:
        scorer = resources.enter_context(_build_scorer(opt, valid.video_ids))
        translator = partial(CaptionTranslator.with_defaults, model, fields, dtype)
        scoring = CaptionScoring(translator, scorer, valid.video_ids, examples)

    loss = (
        SelfCriticalLoss(model, vocabulary, references, opt.captions_per_video)
        if opt.scst
        else build_loss(model, fields, opt)
    )
    trainer = Trainer(
        opt,
        fields,
        corpus.manifest,
        word_weights,
        model,
        loss,
        plan,
        examples,
        scoring,
        device,
        dtype,
        process,
    )
    if resumed:
        trainer.resume(resumed)
    elif opt.scst:
        _check_start_is_kept(Path(opt.train_from), Path(opt.save_model))
    _check_writable(Path(opt.save_model).parent)
    _log_plan(opt, model, corpus, steps_per_epoch, f"{device} in {dtype}")
    return trainer


def _word_weights(references: list[list[str]]) -> WordWeights | None:
    if len(references) < 2:
        return None
    return WordWeights.from_corpus(Captions.from_plain_text(references))


def _plan_batches(
    opt: Namespace,
    corpora: list[Corpus],
    vocabulary: Vocabulary,
    device: torch.device,
    process: Process,
) -> BatchPlan:
    examples = Examples(join_corpora(corpora, opt.data), vocabulary, opt, device)
    batch_size = max(opt.batch_size // opt.captions_per_video, 1) if opt.scst else opt.batch_size
    if len(examples) < process.world_size:
        raise InputError(f"{opt.data} has fewer captions than the job has processes")
    return BatchPlan(
        examples,
        batch_size=batch_size * process.world_size,
        counts_tokens=opt.batch_type == "tokens",
        captions_per_video=opt.captions_per_video,
        sorts_by_frames=not is_clip4cap(opt),
        corpus_sizes=[len(corpus.captions) for corpus in corpora],
        corpus_weights=opt.data_weights,
        n_processes=process.world_size,
        seed=opt.seed,
    )


def _training_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "fp16" and device.type == "cpu":
        return torch.float32  # as in stock OpenNMT-py
    return choose_dtype(name, device)


def _build_scorer(opt: Namespace, video_ids: list[str]) -> Scorer:
    references = references_of(video_ids, "the validation data", opt.valid_refs)
    criteria = [name for name in opt.early_stopping_criteria if name in METRIC_KEYS]
    scorer = Scorer(references, [*SCORING_METRICS, *criteria])
    # What scoring would refuse should stop the run now, not after its first epoch.
    scorer.score({video: references[video][0] for video in video_ids})
    return scorer


def _read_pretrained(opt: Namespace) -> Pretrained | None:
    if opt.init_univl and opt.init_bert:
        raise InputError("give -init_univl or -init_bert, not both")
    if opt.init_univl:
        return read_univl(opt.init_univl)
    return read_bert(opt.init_bert) if opt.init_bert else None


def _settle_options(
    settings: Settings,
    checkpoint: Checkpoint | None,
    pretrained: Pretrained | None,
    vocabulary: Vocabulary,
    process: Process,
) -> None:
    opt = settings.opt
    if checkpoint:
        settings.inherit(checkpoint)
    settings.settle_model(pretrained.sizes() if pretrained else {}, opt.init_univl or opt.init_bert)
    if pretrained:
        pretrained.check_vocabulary(vocabulary)
    with host_checks():
        ArgumentParser.validate_train_opts(opt)
        ArgumentParser.update_model_opts(opt)
        ArgumentParser.validate_model_opts(opt)
    opt.vocab_size = len(vocabulary.tokens)
    seed = [opt.seed if opt.seed >= 0 else secrets.randbits(31)]
    if process.world_size > 1:
        dist.broadcast_object_list(seed)
    opt.seed = seed[0]


def _load_training_corpus(data: str, corpus_id: str | None) -> Corpus:
    name = shard_name("train", corpus_id)
    if corpus := load_corpus(data, name):
        return corpus
    raise InputError(f"there is no {data}.{name}.0.pt; -data is onmt_preprocess's -save_data")


def _check_corpora(
    settings: Settings, corpus: Corpus, valid: Corpus | None, checkpoint: Checkpoint | None
) -> None:
    opt = settings.opt
    videos = corpus.features + (valid.features if valid else [])
    for dim in {video.shape[1] for video in videos}:
        settings.require({"feat_vec_size": dim}, f"a feature file of {opt.data}")
    if checkpoint and opt.reset_optim != "all":
        check_same_origin(trained_on(checkpoint), opt.train_from, corpus.manifest, opt.data)
    if valid and corpus.manifest and not opt.allow_tuned_videos:
        corpus.manifest.weights.refuse_tuned_videos(valid.video_ids, "-allow_tuned_videos")
    if opt.valid_refs and not (valid and valid.video_ids):
        raise InputError(
            "-valid_refs needs validation videos with their ids: run onmt_preprocess with "
            "-valid_src and -valid_tgt, and with the plugin on"
        )
    if opt.early_stopping > 0 and not valid:
        raise InputError(f"-early_stopping needs validation data, and {opt.data} has none")


def _check_start_is_kept(start: Path, save_model: Path) -> None:
    """A new run counts its steps from 1, so under the old name it would save over the old run."""
    own_names = rf"{re.escape(str(save_model.resolve()))}_(best|step_\d+)\.pt"
    if re.fullmatch(own_names, str(start.resolve())):
        raise InputError(f"this run would replace the checkpoints of {start}; change -save_model")


def _check_writable(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()


def _log_plan(
    opt: Namespace, model: NMTModel, corpus: Corpus, steps_per_epoch: int, hardware: str
) -> None:
    n_parameters = sum(parameter.numel() for parameter in model.parameters())
    lines = [
        f"{len(corpus.captions)} captions of {len(corpus.features)} videos; "
        f"{opt.vocab_size} tokens; {steps_per_epoch} steps an epoch",
        f"{opt.encoder_type} encoder and {opt.decoder_type} decoder, {opt.enc_layers} + "
        f"{opt.dec_layers} layers, {opt.dec_rnn_size} wide, {n_parameters} parameters",
        f"{opt.train_steps} steps of {opt.optim} at rate {opt.learning_rate:g}, batch "
        f"{opt.batch_size}, feature dropout {opt.feature_dropout:g}, seed {opt.seed}",
        f"Computing on {hardware}",
    ]
    for line in lines:
        logger.info(line)
