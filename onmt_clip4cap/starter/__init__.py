"""The captioner that comes with the package. ``card.rst`` says how it was made."""

from pathlib import Path

STARTER = Path(__file__).with_name("starter.pt")
