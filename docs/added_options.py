"""Parsers with only the options that the plugin adds, for options.rst."""

from argparse import ArgumentParser
from functools import partial

from onmt import opts
from onmt.utils.parse import ArgumentParser as HostParser

from onmt_clip4cap.plugin.options import TITLE


def added_by(*builders):
    parser = ArgumentParser(usage="%(prog)s [OPTION...]", add_help=False)
    whole = HostParser()
    for build in builders:
        build(whole)
    parser._action_groups = [group for group in whole._action_groups if TITLE in group.title]
    return parser


preprocess = partial(added_by, opts.preprocess_opts)
train = partial(added_by, opts.model_opts, opts.train_opts)
translate = partial(added_by, opts.translate_opts)
