"""Turn annotations into OpenNMT-py's training lists, and references for scoring."""

import argparse

from onmt_clip4cap.cli.options import add_columns, options_of, settings_from
from onmt_clip4cap.corpora import msrvtt, msvd
from onmt_clip4cap.corpora.columns import Columns
from onmt_clip4cap.corpora.prepared import Output, Prepared
from onmt_clip4cap.corpora.table import RandomSplit, prepare_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    corpora = parser.add_subparsers(dest="corpus", required=True, metavar="CORPUS")
    for name, summary, add_own_arguments in (
        ("msrvtt", "Prepare one of MSR-VTT's splits.", _add_msrvtt_arguments),
        ("msvd", "Prepare MSVD (YouTube2Text).", _add_msvd_arguments),
        ("table", "Prepare your own videos' captions.", _add_table_arguments),
    ):
        corpus = corpora.add_parser(name, help=summary, description=summary)
        add = options_of(corpus)
        add("-o --output DIR", "folder to write the lists in", required=True)
        add("--features DIR", "check that every video has its .npy in this folder")
        add("--skip-missing", "leave out videos without features or captions")
        corpus.add_argument(
            "--clean",
            action=argparse.BooleanOptionalAction,
            default=Output.clean,
            help="train on captions in lower case without punctuation (the default), or as written",
        )
        add_own_arguments(corpus)


def _add_msrvtt_arguments(parser: argparse.ArgumentParser) -> None:
    add, splits = options_of(parser), msrvtt.SPLIT_CHOICES
    add("paths ANNOTATIONS...", "the JSON files, or their folder")
    meaning = "named after the number of training videos; 6k is the standard split"
    add(
        f"--split {'|'.join(splits)}",
        meaning,
        msrvtt.STANDARD_SPLIT,
        type=str.lower,
        choices=splits,
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--test-list", metavar="FILE", help="the 1k-A videos, on which 7k and 9k test")
    add("--train-list", metavar="FILE", help="the 9k training videos, instead of --test-list")
    parser.set_defaults(prepare=_prepare_msrvtt)


def _add_msvd_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("paths PATH...", "annotation folders or caption files")
    naming = "name videos as the original files, or as vid1 to vid1970 (default: as in --features)"
    add("--ids youtube|vid", naming, choices=msvd.ID_CHOICES)
    parser.set_defaults(prepare=_prepare_msvd)


def _add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("paths FILE...", "CSV, TSV, JSON or JSON Lines")
    add_columns(add)
    add("--val-fraction F", "share of the videos held out for validation", RandomSplit.val_fraction)
    add("--test-fraction F", "share of the videos held out for testing", RandomSplit.test_fraction)
    add("--seed N", "of the split", RandomSplit.seed)
    parser.set_defaults(prepare=_prepare_table)


def _prepare_msrvtt(args: argparse.Namespace, output: Output) -> Prepared:
    return msrvtt.prepare_msrvtt(args.paths, output, args.split, args.test_list, args.train_list)


def _prepare_msvd(args: argparse.Namespace, output: Output) -> Prepared:
    return msvd.prepare_msvd(args.paths, output, args.ids)


def _prepare_table(args: argparse.Namespace, output: Output) -> Prepared:
    columns = Columns(args.video_column, args.caption_column or (), args.split_column)
    random_split = settings_from(args, RandomSplit)
    return prepare_table(args.paths, output, columns, random_split, args.resplit)


def run(args: argparse.Namespace) -> None:
    prepared = args.prepare(args, Output(args.output, args.features, args.skip_missing, args.clean))
    for split, captions in prepared.items():
        print(f"{split}: {len(captions)} videos, {sum(map(len, captions.values()))} captions")
