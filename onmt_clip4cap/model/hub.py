"""Finding the files of a pretrained model."""

from pathlib import Path

from onmt_clip4cap.errors import InputError


def model_file(name_or_folder: str, *file_names: str) -> Path:
    """Return the first of ``file_names`` that a local folder, or a model on the hub, has."""
    from huggingface_hub import hf_hub_download

    folder = Path(name_or_folder)
    cause: object = "no such file"
    for file_name in file_names:
        if (folder / file_name).is_file():
            return folder / file_name
        if not folder.exists():
            try:
                return Path(hf_hub_download(name_or_folder, file_name))
            except (OSError, ValueError) as error:
                cause = str(error).splitlines()[0]
    raise InputError(
        f"cannot get {file_names[0]} from {name_or_folder}, as a folder or from the model hub: "
        f"{cause}"
    )
