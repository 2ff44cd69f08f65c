"""Applies the plugin's patches, each once its OpenNMT-py module has loaded.

Imports are late throughout ``plugin/``: importing any module of ours that needs OpenNMT-py
leads here, while that module is itself only half loaded.
"""

from collections.abc import Callable
from importlib import metadata
from types import ModuleType

from onmt_clip4cap.plugin import commands, configs, models, options, repairs

HOST_VERSION = "1.2.0"


def check_host_version() -> None:
    """Stop before anything is patched, unless this is the OpenNMT-py that we know."""
    versions = [host.version for host in metadata.distributions(name="OpenNMT-py")]
    if versions and versions[0] != HOST_VERSION:
        raise SystemExit(
            f"onmt-clip4cap needs OpenNMT-py {HOST_VERSION}, but {versions[0]} is installed. Run "
            f"`pip install OpenNMT-py=={HOST_VERSION}`, or set ONMT_CLIP4CAP=0 to switch it off."
        )


def load_and_patch(module: ModuleType, load: Callable[[ModuleType], None]) -> None:
    if module.__name__ != "onmt":
        load(module)
        commands.apply(module)
        return
    check_host_version()
    with repairs.importing_host():
        load(module)
    repairs.apply()
    configs.apply()
    options.apply()
    models.apply()
