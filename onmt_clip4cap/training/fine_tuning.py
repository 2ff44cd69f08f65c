"""What a run from other weights does before its first step."""

import logging
from argparse import Namespace
from contextlib import closing
from dataclasses import replace

from onmt_clip4cap.model.building import build_model, is_clip4cap
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.batches import Examples
from onmt_clip4cap.training.checkpoints import Provenance, make_checkpoint, target_tokens
from onmt_clip4cap.training.data import Data
from onmt_clip4cap.training.new_words import introduce_new_words
from onmt_clip4cap.training.origin import Origin
from onmt_clip4cap.training.shards import Corpus, join_corpora
from onmt_clip4cap.training.trainer import Trainer
from onmt_clip4cap.training.validation import Validation, Validator, log_scores

logger = logging.getLogger(__name__)

FEW_VIDEOS, MOST_VIDEOS_JUDGED = 30, 200


def begin_from_weights(trainer: Trainer, origin: Origin, data: Data) -> None:
    """Introduce the new words, and save the starting weights as the checkpoint to beat."""
    opt, model, saver, validator = trainer.opt, trainer.loss.model, trainer.saver, trainer.validator
    start = origin.checkpoint
    n_old = len(target_tokens(start["vocab"]))
    if opt.vocab_size > n_old:
        logger.info("Adding %d new tokens to the %d known", opt.vocab_size - n_old, n_old)
    replaced = introduce_new_words(model, trainer.plan.examples, n_old) if is_clip4cap(opt) else []
    if not (trainer.process.is_main and validator and data.valid) or saver.best_scores:
        return

    old_opt = Namespace(**vars(opt) | {"vocab_size": n_old})
    old_model = build_model(old_opt, start["vocab"], start).to(trainer.device).eval()
    provenance = replace(
        Provenance.of(start), manifest=saver.provenance.manifest, run=saver.provenance.run
    )
    best = old_model, start["vocab"], old_opt, provenance
    scores = validator.scores(old_model, start["vocab"])
    log_scores(scores, step=0)

    # A handful of videos may not show what it costs to write a word that the data has replaced.
    # The training videos do, and so far they have set nothing but the new words.
    vocabulary = Vocabulary(saver.fields)
    if validator.n_scored < FEW_VIDEOS and set(replaced) - set(vocabulary.not_words):
        videos = join_corpora([data.valid, data.train], data.name)
        videos = Corpus.of(videos.features, videos.captions_by_video()[:MOST_VIDEOS_JUDGED])
        examples = Examples(videos, vocabulary, opt, trainer.device)
        judge = Validator(examples, videos.references(), opt, trainer.dtype)
        with closing(judge):
            before = judge.scores(old_model, start["vocab"])[judge.metric]
            after = judge.scores(model.eval(), saver.fields)[judge.metric]
        if after > before:
            logger.info("With the new words, it does better on %d videos", len(videos.features))
            best = model, saver.fields, opt, saver.provenance
            scores = validator.scores(model, saver.fields)
    state = {"validations": [Validation(0, 0.0, 0, 0, scores).arguments()]}
    saver.save_best(make_checkpoint(*best, state))
