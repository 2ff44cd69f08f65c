"""Hugging Face's libraries: the files of a pretrained model, and its tokenizer."""

import logging
from pathlib import Path
from typing import Any

from onmt_clip4cap.errors import InputError

logger = logging.getLogger(__name__)


def model_file(name_or_folder: str, *file_names: str) -> Path:
    """Return the first of ``file_names`` that a local folder, or a model on the hub, has."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    folder = Path(name_or_folder)
    cause = "no such file"
    for file_name in file_names:
        if (folder / file_name).is_file():
            return folder / file_name
        if not folder.exists():
            try:
                cached = try_to_load_from_cache(name_or_folder, file_name)  # without asking the hub
                if isinstance(cached, str):
                    return Path(cached)
                logger.info("Fetching %s of %s, once", file_name, name_or_folder)
                return Path(hf_hub_download(name_or_folder, file_name))
            except Exception as error:  # a broken connection's type is the HTTP library's own
                cause = str(error).strip().partition("\n")[0] or repr(error)
                if not isinstance(error, EntryNotFoundError):
                    break
    raise InputError(
        f"cannot get {' or '.join(file_names)} from {name_or_folder}, as a folder or from the "
        f"model hub: {cause}"
    )


def compiled(tokenizer: Any) -> Any:
    """Make a ``tokenizers.Tokenizer`` ready to encode, which before version 1 it already is."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
