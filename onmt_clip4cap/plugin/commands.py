"""Sends OpenNMT-py's commands to our code for ``vec`` data, and leaves other data to them."""

import logging
from argparse import Namespace
from collections.abc import Callable
from types import ModuleType, SimpleNamespace

from onmt_clip4cap.errors import InputError, host_checks, listed, reported_by
from onmt_clip4cap.plugin.patching import around
from onmt_clip4cap.plugin.repairs import careful_torch
from onmt_clip4cap.storage.outputs import check_output
from onmt_clip4cap.training.given_options import given_options

logger = logging.getLogger(__name__)


def apply(module: ModuleType) -> None:
    """Patch one of the ``onmt.bin`` modules."""
    command = module.__name__.rpartition(".")[2]
    if command in ROUTES:
        around(module, command)(ROUTES[command])
    else:
        _guard_copying(module)

    @around(module, "main")
    def _(stock: Callable) -> None:
        with reported_by(f"onmt_{command}"):
            stock()


def _guard_copying(module: ModuleType) -> None:
    """Hold a command that writes one checkpoint from others to the rule for outputs."""
    from onmt_clip4cap.training.checkpoints import average_checkpoints, check_copy_output

    torch, inputs = careful_torch(), []

    def load(path: str) -> object:
        inputs.append(path)
        return torch.load(path)

    def average_models(model_files: list[str], fp32: bool = False) -> object:
        inputs.extend(model_files)
        return average_checkpoints(model_files, fp32)

    def save(checkpoint: object, path: str) -> None:
        sources, inputs[:] = list(inputs), []
        check_copy_output(path, sources)
        torch.save(checkpoint, path)

    vars(module).update(torch=SimpleNamespace(load=load, save=save), average_models=average_models)


def _preprocess(stock: Callable, opt: Namespace) -> None:
    from onmt.utils.logging import init_logger
    from onmt.utils.parse import ArgumentParser

    from onmt_clip4cap.training.preprocessing import preprocess

    if opt.data_type != "vec":
        if opt.wordpiece:
            raise InputError("-wordpiece needs -data_type vec")
        stock(opt)
        return
    with host_checks():
        ArgumentParser.validate_preprocess_args(opt)
    if opt.wordpiece and (opt.src_vocab or opt.tgt_vocab):
        raise InputError(
            "-wordpiece brings its own vocabulary; leave out -src_vocab and -tgt_vocab"
        )
    init_logger(opt.log_file, int(opt.log_file_level))
    if not {"src_seq_length", "src_seq_length_trunc"} <= vars(opt).get("unset", {}).keys():
        logger.warning(
            "-src_seq_length and -src_seq_length_trunc leave videos whole; to thin long videos, "
            "give onmt_train -max_frames"
        )
    preprocess(opt)


def _train(stock: Callable, opt: Namespace) -> None:
    from onmt.inputters.vec_dataset import VecSeqField

    from onmt_clip4cap.compute.processes import Process
    from onmt_clip4cap.training.launching import launch, start_logging
    from onmt_clip4cap.training.shards import load_fields

    fields = load_fields(f"{opt.data}.vocab.pt")
    if isinstance(fields, dict) and isinstance(fields["src"], VecSeqField):
        given = given_options(opt)
        start_logging(given)
        if (chosen := launch(given)) and Process.from_environment().is_main:
            print(chosen)
        return
    names = ("init_univl", "init_bert", "valid_refs", "max_frames", "scst", "overwrite")
    values = ("vec", "clip4cap", "adamw", "linear", "bf16", "auto")
    choices = ("model_type", "encoder_type", "decoder_type", "optim", "decay_method", "model_dtype")
    for_videos = [f"-{name}" for name in names if getattr(opt, name)]
    for_videos += [f"-{x} {getattr(opt, x)}" for x in choices if getattr(opt, x) in values]
    if for_videos:
        raise InputError(
            f"{listed(for_videos)}: {opt.data} was not made by onmt_preprocess -data_type vec"
        )
    if opt.world_size > 1 and not opt.gpu_ranks:
        raise InputError(f"-world_size {opt.world_size} needs -gpu_ranks for {opt.model_type} data")
    stock(opt)


def _translate(stock: Callable, opt: Namespace) -> None:
    from onmt.utils.logging import init_logger

    from onmt_clip4cap.decoding.translator import translate

    inputs = [*opt.models, opt.src, opt.tgt, opt.config, opt.phrase_table]
    for output in filter(None, [opt.output, opt.log_file]):
        check_output(output, inputs, by_name=opt.data_type == "vec")
    if opt.data_type != "vec":
        if opt.consensus:
            raise InputError("-consensus needs -data_type vec")
        stock(opt)
        return
    init_logger(opt.log_file, int(opt.log_file_level))
    translate(opt)


ROUTES: dict[str, Callable] = {
    "preprocess": _preprocess,
    "train": _train,
    "translate": _translate,
}
