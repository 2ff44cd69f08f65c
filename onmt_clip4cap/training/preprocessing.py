"""``onmt_preprocess -data_type vec``: check lists and features, and write shards and vocabulary."""

import logging
import math
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from filelock import FileLock
from onmt.inputters import get_fields, inputter

from onmt_clip4cap.corpora.lists import locate_features
from onmt_clip4cap.corpora.tables import MAX_CAPTION_CHARACTERS
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.features import common_manifest, read_features
from onmt_clip4cap.model.vocabulary import Vocabulary, use_wordpieces, words
from onmt_clip4cap.storage.text import read_lines, read_names
from onmt_clip4cap.storage.torch_files import is_torch_file, torch_bytes
from onmt_clip4cap.storage.writing import replace_files
from onmt_clip4cap.training.given_options import unset_options
from onmt_clip4cap.training.shards import (
    checksum,
    load_fields,
    make_shard,
    shard_name,
    shard_paths,
)

logger = logging.getLogger(__name__)


@dataclass
class Pairs:
    """A list of feature files and its list of captions."""

    name: str
    source: str
    files: list[Path]
    captions: list[str]

    def keep_lengths(self, lengths: Sequence[int], max_length: float) -> None:
        """Leave out empty captions, and those over the user's limit."""
        is_kept = [0 < length <= max_length for length in lengths]
        self.files = list(compress(self.files, is_kept))
        self.captions = list(compress(self.captions, is_kept))
        reason = "empty" + f", or longer than -tgt_seq_length {max_length}" * (
            max_length < math.inf
        )
        if not self.captions:
            raise InputError(f"every caption in {self.source} is {reason}")
        if n_left_out := is_kept.count(False):
            logger.warning("Left out %d captions of %s: %s", n_left_out, self.source, reason)


def preprocess(opt: Namespace) -> None:
    """Write ``<save_data>.vocab.pt`` and a shard a corpus. Nothing is written on bad input."""
    train = [
        _read_pairs(shard_name("train", corpus_id), src, tgt, opt.src_dir)
        for src, tgt, corpus_id in zip(opt.train_src, opt.train_tgt, opt.train_ids, strict=True)
    ]
    if bool(opt.valid_src) != bool(opt.valid_tgt):
        raise InputError("give both -valid_src and -valid_tgt, or neither")
    valid = (
        [_read_pairs("valid", opt.valid_src, opt.valid_tgt, opt.src_dir)] if opt.valid_src else []
    )
    corpora = train + valid

    replaced = {pairs.name for pairs in corpora} | ({"valid"} if opt.overwrite else set())
    old_shards = [path for name in sorted(replaced) for path in shard_paths(opt.save_data, name)]
    if old_shards and not opt.overwrite:
        raise InputError(f"{old_shards[0]} already exists; pass -overwrite to replace it")

    fields = _build_fields(opt, train, filtered=corpora if opt.filter_valid else train)
    checksums = _check_features([file for pairs in corpora for file in pairs.files])
    manifest = common_manifest(checksums)

    shards = {Path(f"{opt.save_data}.{pairs.name}.0.pt"): pairs for pairs in corpora}
    vocabulary = Path(f"{opt.save_data}.vocab.pt")
    contents = {vocabulary: torch_bytes(fields)} | {
        path: torch_bytes(make_shard(path, pairs.captions, pairs.files, checksums, manifest))
        for path, pairs in shards.items()
    }
    with FileLock(vocabulary.with_name(".preprocess.lock")):
        replace_files(contents, outdated=set(old_shards) - set(shards))
    for path, pairs in shards.items():
        logger.info("%s: %d captions of %d videos", path, len(pairs.files), len(set(pairs.files)))


def _read_pairs(name: str, src: str, tgt: str, src_dir: str) -> Pairs:
    names, captions = read_names(src), read_lines(tgt)
    for lines, other in [(names, captions), (captions, names)]:
        while len(lines) > len(other) and not lines[-1]:
            lines.pop()
    if len(names) != len(captions):
        raise InputError(f"{src} has {len(names)} lines but {tgt} has {len(captions)}")
    for number, (line, caption) in enumerate(zip(names, captions, strict=True), 1):
        if caption and not line:
            raise InputError(f"{src}: line {number} is empty, but {tgt} has a caption there")
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise InputError(
                f"{tgt}: line {number} is over the limit of {MAX_CAPTION_CHARACTERS:,} characters"
            )
    if not any(names):
        raise InputError(f"{src} lists no videos")
    files = locate_features([line for line in names if line], src_dir, src)
    return Pairs(name, tgt, files, list(compress(captions, names)))


def _build_fields(opt: Namespace, train: list[Pairs], filtered: list[Pairs]) -> dict[str, Any]:
    """Make the vocabulary, and leave out the captions that are too long in its tokens."""
    if opt.src_vocab and is_torch_file(opt.src_vocab):  # how stock OpenNMT-py reuses a .vocab.pt
        fields = load_fields(opt.src_vocab)
    else:
        if opt.src_vocab:
            logger.warning("Videos have no words, so %s is unused; see -tgt_vocab", opt.src_vocab)
        fields = get_fields("vec", 0, 0, tgt_truncate=opt.tgt_seq_length_trunc)
        del fields["corpus_id"]
        fields["tgt"].base_field.lower = opt.lower
        if opt.wordpiece:
            use_wordpieces(fields["tgt"].base_field, opt.wordpiece)
    field = fields["tgt"].base_field

    def tokenize(captions: list[str]) -> Sequence[Sequence[object]]:
        if hasattr(field, "vocab"):
            return Vocabulary(fields).encode(captions)
        return [words(caption, field)[: opt.tgt_seq_length_trunc] for caption in captions]

    max_length = math.inf if "tgt_seq_length" in unset_options(opt) else opt.tgt_seq_length
    counts: Counter[object] = Counter()
    for pairs in filtered:
        token_lists = tokenize(pairs.captions)
        pairs.keep_lengths([len(tokens) for tokens in token_lists], max_length)
        if pairs in train:
            counts.update(x for tokens in token_lists if len(tokens) <= max_length for x in tokens)
    if not hasattr(field, "vocab"):
        _build_word_vocabulary(field, counts, opt)
    logger.info(" * tgt vocab size: %d", len(field.vocab))
    return fields


def _build_word_vocabulary(field: Any, counts: Counter, opt: Namespace) -> None:
    if opt.tgt_vocab:
        chosen = dict.fromkeys(line.split()[0] for line in read_lines(opt.tgt_vocab) if line)
        # Falling counts keep the file's order.
        highest = len(chosen) + opt.tgt_words_min_frequency
        counts = Counter({word: highest - i for i, word in enumerate(chosen)})
    inputter._build_field_vocab(
        field,
        counts,
        size_multiple=opt.vocab_size_multiple,
        max_size=opt.tgt_vocab_size,
        min_freq=opt.tgt_words_min_frequency,
    )


def _check_features(files: list[Path]) -> dict[Path, int]:
    """Read each file once, and return its checksum."""
    checksums = {}
    first_with_dim: dict[int, Path] = {}
    n_with_dim: Counter[int] = Counter()
    for file in dict.fromkeys(files):
        features = read_features(file)
        checksums[file] = checksum(features)
        first_with_dim.setdefault(features.shape[1], file)
        n_with_dim[features.shape[1]] += 1
    if len(n_with_dim) > 1:
        (usual, _), (odd, _) = n_with_dim.most_common(2)
        raise InputError(
            f"{first_with_dim[odd]} has {odd}-d features, but {first_with_dim[usual]} has {usual}-d"
        )
    return checksums
