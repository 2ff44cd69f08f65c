"""Makes the clip4cap encoder and decoder known to OpenNMT-py's builders."""

import io
from argparse import Namespace
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.plugin.patching import around


class LateClass:
    """Stands in a registry for a class that is imported only when it is built."""

    def __init__(self, module: str, name: str):
        self._module, self._name = module, name

    def from_opt(self, opt: Namespace, embeddings: Any) -> Any:
        return getattr(import_module(self._module), self._name).from_opt(opt, embeddings)


def apply() -> None:
    from onmt import decoders, encoders, model_builder, translate
    from onmt.inputters.vec_dataset import VecSeqField

    encoders.str2enc["clip4cap"] = LateClass("onmt_clip4cap.model.encoder", "Clip4CapEncoder")
    decoders.str2dec["clip4cap"] = LateClass("onmt_clip4cap.model.decoder", "Clip4CapDecoder")

    @around(model_builder, "build_base_model")
    def _(
        stock: Callable,
        model_opt: Namespace,
        fields: dict[str, Any],
        gpu: bool,
        checkpoint: dict[str, Any] | None = None,
        gpu_id: int | None = None,
    ) -> Any:
        """Keep UniVL's start and head, which the stock builder would replace; load strictly."""
        from onmt_clip4cap.model import building

        if building.is_clip4cap(model_opt):
            model = building.build_model(model_opt, fields, checkpoint)
            return model.cuda(gpu_id) if gpu else model
        model = stock(model_opt, fields, gpu, checkpoint, gpu_id)
        if checkpoint is not None:
            building.check_weights_fit(building.checkpoint_weights(checkpoint), model)
        return model

    @around(translate.translator, "build_translator")
    def _(
        stock: Callable,
        opt: Namespace,
        report_score: bool = True,
        logger: Any = None,
        out_file: Any = None,
    ) -> Any:
        """Open the output, which empties it, only once the models have loaded."""
        from onmt_clip4cap.decoding.translator import CaptionTranslator

        if opt.data_type == "vec":
            translator = CaptionTranslator.load(opt, report_score=report_score, logger=logger)
        else:
            translator = stock(opt, report_score, logger, io.StringIO())
            if isinstance(translator.fields["src"], VecSeqField):
                raise InputError(f"{opt.models[0]} captions video features; add -data_type vec")
        translator.out_file = out_file or Path(opt.output).open("w+", encoding="utf-8")  # noqa: SIM115
        return translator
