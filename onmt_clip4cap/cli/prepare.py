"""Turn annotations into OpenNMT-py's training lists, and references for scoring."""

import argparse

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
        _add_output_arguments(corpus)
        add_own_arguments(corpus)


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="DIR", help="folder to write the lists in")
    add("--features", metavar="DIR", help="check that every video has its .npy in this folder")
    add("--skip-missing", action="store_true", help="leave out videos without features or captions")
    add(
        "--clean",
        action=argparse.BooleanOptionalAction,
        default=Output.clean,
        help="train on captions in lower case without punctuation, as by default, or as written",
    )


def _add_msrvtt_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="ANNOTATIONS", help="the JSON files, or their folder")
    add(
        "--split",
        type=str.lower,
        choices=msrvtt.SPLIT_CHOICES,
        default=msrvtt.STANDARD_SPLIT,
        help="named after the number of training videos (default: %(default)s, the standard split)",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--test-list", metavar="FILE", help="the 1k-A videos, on which 7k and 9k test")
    add("--train-list", metavar="FILE", help="the 9k training videos, instead of --test-list")
    parser.set_defaults(prepare=_prepare_msrvtt)


def _add_msvd_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="annotation folders or caption files")
    add(
        "--ids",
        choices=msvd.ID_CHOICES,
        help="name videos as the original files or as vid1 to vid1970 (default: as in --features, "
        "else as the original files)",
    )
    parser.set_defaults(prepare=_prepare_msvd)


def _add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="FILE", help="CSV, TSV, JSON or JSON Lines")
    add("--video-column", metavar="NAME", help="heading of the ids or file names")
    add(
        "--caption-column",
        action="append",
        default=[],
        metavar="NAME",
        help="heading of the captions; repeat it for a column a caption",
    )
    add("--split-column", metavar="NAME", help="heading of the column with train, val or test")
    add("--resplit", action="store_true", help="split at random even if the files have splits")
    for option, default, purpose in (
        ("--val-fraction", RandomSplit.val_fraction, "validation"),
        ("--test-fraction", RandomSplit.test_fraction, "testing"),
    ):
        summary = f"share of the videos held out for {purpose} (default: %(default)s)"
        add(option, type=float, default=default, metavar="F", help=summary)
    add("--seed", type=int, default=RandomSplit.seed, help="of the split (default: %(default)s)")
    parser.set_defaults(prepare=_prepare_table)


def _prepare_msrvtt(args: argparse.Namespace, output: Output) -> Prepared:
    return msrvtt.prepare_msrvtt(args.paths, output, args.split, args.test_list, args.train_list)


def _prepare_msvd(args: argparse.Namespace, output: Output) -> Prepared:
    return msvd.prepare_msvd(args.paths, output, args.ids)


def _prepare_table(args: argparse.Namespace, output: Output) -> Prepared:
    columns = Columns(args.video_column, args.caption_column, args.split_column)
    random_split = RandomSplit(args.val_fraction, args.test_fraction, args.seed)
    return prepare_table(args.paths, output, columns, random_split, args.resplit)


def run(args: argparse.Namespace) -> None:
    prepared = args.prepare(args, Output(args.output, args.features, args.skip_missing, args.clean))
    for split, captions in prepared.items():
        print(f"{split}: {len(captions)} videos, {sum(map(len, captions.values()))} captions")
