"""Starting a clip4cap model from UniVL's checkpoint (section 2.2 of the paper), or from BERT."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

from onmt.models import NMTModel
from torch import Tensor

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.storage.hub import model_file
from onmt_clip4cap.storage.text import read_names
from onmt_clip4cap.storage.torch_files import load_torch_file

logger = logging.getLogger(__name__)


def _layer_names(ours: str, theirs: str, attentions: Mapping[str, tuple[str, str]]) -> dict:
    """Map one stack's modules to a BERT-like file's; ``{}`` stands for the layer's number."""
    names = {"feed_forward.dense": "intermediate.dense"}
    outputs = {"feed_forward": "output"}
    for attention, (projections, output) in attentions.items():
        names |= {f"{attention}.{x}": f"{projections}.{x}" for x in ("query", "key", "value")}
        outputs[attention] = output
    for block, output in outputs.items():
        names[f"{block}.output.dense"] = f"{output}.dense"
        names[f"{block}.output.norm"] = f"{output}.LayerNorm"
    return {f"{ours}.layers.{{}}.{a}": f"{theirs}.layer.{{}}.{b}" for a, b in names.items()}


def _text_names(embeddings: str, head: str) -> dict[str, str]:
    return {
        "decoder.word_lut": f"{embeddings}.word_embeddings",
        "decoder.positions.table": f"{embeddings}.position_embeddings",
        "decoder.positions.norm": f"{embeddings}.LayerNorm",
        "generator.dense": f"{head}.transform.dense",
        "generator.norm": f"{head}.transform.LayerNorm",
        "generator": head,
    }


BERT_ATTENTION = {"self_attention": ("attention.self", "attention.output")}
UNIVL_ATTENTION = {
    "self_attention": ("slf_attn.att", "slf_attn.output"),
    "video_attention": ("enc_attn.att", "enc_attn.output"),
}
UNIVL_ENCODER = {
    "encoder.feature_norm": "normalize_video.visual_norm2d",
    "encoder.projection": "visual.embeddings.word_embeddings",
    "encoder.positions.table": "visual.embeddings.position_embeddings",
    "encoder.positions.norm": "visual.embeddings.LayerNorm",
    **_layer_names("encoder", "visual.encoder", BERT_ATTENTION),
}
UNIVL_DECODER = {
    **_text_names("decoder.embeddings", "decoder.classifier.cls.predictions"),
    **_layer_names("decoder", "decoder.decoder", UNIVL_ATTENTION),
}
BERT_DECODER = {
    **_text_names("bert.embeddings", "cls.predictions"),
    **_layer_names("decoder", "bert.encoder", BERT_ATTENTION),
}
# UniVL took 1024-wide S3D features, so these three do not fit CLIP's.
FEATURE_WIDE = ("encoder.feature_norm.", "encoder.projection.weight")
LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


@dataclass(frozen=True)
class Pretrained:
    """A file's tensors, and which of our modules each belongs to."""

    source: str
    tensors: Mapping[str, Tensor]
    module_names: Mapping[str, str]  # ours to the file's
    n_heads: int | None = None  # cannot be read from tensors
    tokens: list[str] | None = None

    def sizes(self) -> dict[str, int]:
        """Return the model options that the file dictates."""
        stack = "encoder" if "encoder.projection" in self.module_names else "decoder"
        feed_forward, width = self._matrix(f"{stack}.layers.0.feed_forward.dense").shape
        sizes = {"rnn_size": width, "transformer_ff": feed_forward}
        for option, side in [("frame_positions", "encoder"), ("token_positions", "decoder")]:
            if f"{side}.positions.table" in self.module_names:
                sizes[option] = len(self._matrix(f"{side}.positions.table"))
        return sizes | ({"heads": self.n_heads} if self.n_heads else {})

    def check_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Refuse data whose token ids mean something else than the file's."""
        if "decoder.word_lut" not in self.module_names:
            return
        n_tokens = len(self._matrix("decoder.word_lut"))
        if (
            not vocabulary.is_wordpiece
            or len(vocabulary.tokens) != n_tokens
            or self.tokens not in (None, vocabulary.tokens)
        ):
            remedy = self.source if self.tokens else "google-bert/bert-base-uncased"
            raise InputError(
                f"{self.source} has its own vocabulary of {n_tokens} word pieces, which is not "
                f"the data's ({len(vocabulary.tokens)} tokens); run onmt_preprocess with "
                f"-wordpiece {remedy}"
            )

    def load_into(self, model: NMTModel) -> None:
        """Copy the file's tensors into a fresh model, and log what stays fresh."""
        feature_dim = model.encoder.projection.in_features
        loaded, fresh = [], []
        for name, parameter in model.named_parameters():
            if not self._provides(name, feature_dim):
                fresh.append(name)
                continue
            tensor = self._tensor(name)
            if tensor.shape != parameter.shape:
                raise InputError(
                    f"{self.source}: {self._file_name(name)} has shape {list(tensor.shape)}, "
                    f"but the model needs {list(parameter.shape)}"
                )
            parameter.data.copy_(tensor)
            loaded.append(name)
        logger.info(
            "Loaded %d tensors from %s: %s", len(loaded), self.source, _parts(loaded, fresh)
        )
        logger.info("Starting fresh: %s", _parts(fresh, loaded) or "nothing")

    def _file_name(self, name: str) -> str:
        """Return the file's name for one of our parameters; empty if it has none."""
        module, _, kind = name.rpartition(".")
        pattern = self.module_names.get(LAYER_NUMBER.sub("{}", module))
        return f"{pattern.format(*LAYER_NUMBER.findall(module))}.{kind}" if pattern else ""

    def _provides(self, name: str, feature_dim: int) -> bool:
        """Whether the file ought to have this parameter; if it does not, it is damaged."""
        file_name = self._file_name(name)
        if not file_name:
            return False
        if name.startswith(FEATURE_WIDE):
            return self._matrix("encoder.projection").shape[1] == feature_dim
        if number := LAYER_NUMBER.search(file_name):
            stack = file_name[: number.start()]
            numbers = [key[len(stack) :].split(".")[0] for key in self.tensors if stack in key]
            return int(number[0]) <= max(map(int, numbers), default=0)
        return True

    def _tensor(self, name: str) -> Tensor:
        file_name = self._file_name(name)
        if file_name not in self.tensors:
            raise InputError(f"{self.source} lacks the tensor {file_name}")
        if not self.tensors[file_name].isfinite().all():
            raise InputError(f"{self.source}: {file_name} holds NaN or infinite values")
        return self.tensors[file_name]

    def _matrix(self, module: str) -> Tensor:
        name = f"{module}.weight"
        if (matrix := self._tensor(name)).dim() != 2:
            raise InputError(f"{self.source}: {self._file_name(name)} is not a matrix")
        return matrix


def read_univl(path: str) -> Pretrained:
    """Read UniVL's released file, or one from its pre-training or fine-tuning."""
    tensors = _read_tensors(path)
    has_decoder = any(name.startswith("decoder.") for name in tensors)  # stage one has none
    return Pretrained(path, tensors, UNIVL_ENCODER | (UNIVL_DECODER if has_decoder else {}))


def read_bert(name_or_folder: str) -> Pretrained:
    """Read a BERT with its masked-word head, in the model hub's layout."""
    config = json.loads(model_file(name_or_folder, "config.json").read_bytes())
    if config.get("model_type", "bert") != "bert" or config.get("hidden_act") != "gelu":
        raise InputError(f"{name_or_folder} is not a BERT with GELU, as -init_bert needs")
    tensors = _read_tensors(
        str(model_file(name_or_folder, "model.safetensors", "pytorch_model.bin"))
    )
    # BERT adds the first sentence's type to every token. We have no types: fold it in.
    positions, types = (
        f"bert.embeddings.{x}_embeddings.weight" for x in ("position", "token_type")
    )
    if {positions, types} <= tensors.keys():
        tensors[positions] = tensors[positions] + tensors[types][0]
    tokens = read_names(model_file(name_or_folder, "vocab.txt"))
    return Pretrained(name_or_folder, tensors, BERT_DECODER, config["num_attention_heads"], tokens)


def _read_tensors(path: str) -> dict[str, Tensor]:
    content = load_torch_file(path)
    if not isinstance(content, Mapping):
        raise InputError(f"{path} does not hold named tensors")
    return {
        # Early BERT files call LayerNorm's parameters gamma and beta.
        name.replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in content.get("model_state_dict", content).items()
        if isinstance(tensor, Tensor)
    }


def _parts(names: list[str], others: list[str]) -> str:
    """Name parameters briefly, each by its widest module that holds none of ``others``."""
    parts: dict[str, None] = {}
    for name in names:
        prefixes = (name[: dot.start()] for dot in re.finditer(r"\.|$", name))
        parts[next(p for p in prefixes if not any(x.startswith(f"{p}.") for x in others))] = None
    return listed(parts, limit=len(parts))
