"""Which of OpenNMT-py's options the user left open, so that a better default may fill them."""

from argparse import Namespace
from typing import Any


def given_options(opt: Namespace) -> dict[str, Any]:
    """Return the options that were given, or that a caller has changed since parsing."""
    left_out = unset_options(opt) | {"unset"}
    return {name: value for name, value in vars(opt).items() if name not in left_out}


def unset_options(opt: Namespace) -> set[str]:
    """Name the options that were not given, and that no caller has changed since parsing."""
    defaults = vars(opt).get("unset", {})  # recorded by the plugin's parser
    return {name for name, default in defaults.items() if getattr(opt, name) == default}
