"""CLIP4Caption video captioning as an OpenNMT-py plugin."""

# No imports here: the start-up hook loads this package in every Python process.
__version__ = "0.1.0"
