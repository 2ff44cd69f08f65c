"""``onmt_train``'s options, by whether they belong to the model, optimizer, run or job."""

from argparse import Action
from collections.abc import Callable, Mapping
from functools import cache
from os import PathLike, fspath
from typing import Any

from onmt import opts
from onmt.utils.parse import ArgumentParser

from onmt_clip4cap.errors import InputError, listed

#: Values under the options' names, without the dash.
Options = Mapping[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Where the files are, and on which machine the work is done. No checkpoint passes these on.
JOB = _names(
    """config save_config data data_ids save_model overwrite keep_checkpoint single_pass
    train_from reset_optim init_univl init_bert lexicon pre_word_vecs_enc pre_word_vecs_dec
    src_vocab allow_tuned_videos gpuid gpu_ranks world_size gpu_backend gpu_verbose_level master_ip
    master_port queue_size report_every log_file log_file_level exp_host exp tensorboard
    tensorboard_log_dir"""
)
# These watch a run and leave its weights as they are.
WATCHING = _names("valid_steps valid_batch_size valid_refs save_checkpoint_steps")
OPTIMIZER = _names(
    """optim learning_rate adam_beta1 adam_beta2 adagrad_accumulator_init weight_decay
    max_grad_norm decay_method warmup_steps learning_rate_decay start_decay_steps decay_steps"""
)
# Weights come with these, and can be trained on with others.
ADJUSTABLE = _names("dropout attention_dropout feature_dropout dropout_steps model_dtype")
TEXT_ONLY = _names("copy_attn lambda_align src_noise truncated_decoder")
STOCK_LAYERS = _names(
    """position_encoding max_relative_positions self_attn_type generator_function coverage_attn
    lambda_coverage pre_word_vecs_enc pre_word_vecs_dec fix_word_vecs_enc fix_word_vecs_dec
    param_init param_init_glorot word_vec_size src_word_vec_size tgt_word_vec_size"""
)


def stock_defaults() -> dict[str, Any]:
    actions = _actions(opts.config_opts, opts.model_opts, opts.train_opts)
    return {name: action.default for name, action in actions.items()}


def architecture() -> set[str]:
    """Name the options that weights dictate."""
    sizes = {"frame_positions", "token_positions", "lexicon_size"}
    return {*_actions(opts.model_opts), *sizes} - ADJUSTABLE - JOB


def checked(options: Options) -> dict[str, Any]:
    """Give Python values the form that the command line's parser would, or refuse them."""
    actions = _actions(opts.model_opts, opts.train_opts)
    if unknown := [name for name in options if name not in actions]:
        raise InputError(f"onmt_train has no option {listed(unknown)}")
    return {name: _converted(x, actions[name]) for name, x in options.items() if x is not None}


def _converted(value: Any, action: Action) -> Any:
    if action.nargs == 0:
        return bool(value)
    is_list = action.nargs in ("*", "+")
    items = value if is_list and isinstance(value, list | tuple) else [value]
    convert = action.type if callable(action.type) else str
    try:
        items = [convert(fspath(x) if isinstance(x, PathLike) else str(x)) for x in items]
    except ValueError as error:
        raise InputError(f"{action.dest} cannot be {value!r}") from error
    if action.choices and not all(item in action.choices for item in items):
        raise InputError(f"{action.dest} cannot be {value!r}; choose from {action.choices}")
    return items if is_list else items[0]


@cache
def _actions(*builders: Callable) -> dict[str, Action]:
    parser = ArgumentParser(add_help=False)
    for build in builders:
        build(parser)
    return {action.dest: action for action in parser._actions}
