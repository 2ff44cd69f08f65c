"""How captions are searched for unless the user says otherwise. Light to import."""

from argparse import Namespace

BEAM_SIZE, MAX_LENGTH = 5, 100  # as in OpenNMT-py
BATCH_SIZE, GPU_BATCH_SIZE = 128, 1024  # videos
# For clip4cap models. Without a penalty, beam search favours captions that say too little.
LENGTH_PENALTY, ALPHA = "wu", 1.0


def max_length_for(opt: Namespace) -> int:
    """Return how many tokens search may write: no training caption would be cut off."""
    return max(MAX_LENGTH, vars(opt).get("longest_caption", 0) + 1)
