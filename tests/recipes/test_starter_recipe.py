"""``recipes/starter/run.sh``, from generated videos and a WordNet of a few words."""

import re
from pathlib import Path

import pytest
from toy import lines, shell, write_lines

from onmt_clip4cap import Captioner

# The lexicographer's file of each kind, and its members.
KINDS = {
    "bird": (5, ["owl", "penguin", "parrot", "pigeon"]),
    "mammal": (5, ["zebra", "otter", "camel", "tiger"]),
    "tool": (6, ["hammer", "scissors", "ladder", "dildo"]),
    "dish": (13, ["pizza", "soup"]),
    "usage": (10, ["obscenity", "ethnic_slur", "disparagement"]),
}


def write_wordnet(folder):
    folder.mkdir()
    rows, index = [], []
    for kind, (file, members) in KINDS.items():
        parent = len(rows)
        for word in [kind, *members]:
            pointers = "000" if word == kind else f"001 @ {parent:08} n 0000"
            index.append(f"{word} n 1 0 1 0 {len(rows):08}")
            rows.append(f"{len(rows):08} {file:02} n 01 {word} 0 {pointers} | a gloss")
    write_lines(folder / "data.noun", ["  a licence", *rows])
    write_lines(folder / "index.noun", index)
    for name in ("data.verb", "data.adj", "data.adv", "noun.exc", "verb.exc", "cntlist.rev"):
        (folder / name).touch()


@pytest.mark.slow
def test_the_starter_is_rebuilt_from_some_of_the_videos(downloads):
    write_wordnet(Path("wordnet"))
    for number in range(4):
        Path(f"MSRVTT_Videos/video{number}.mp4").unlink()
    settings = "cross_entropy=(-rnn_size 64 -train_steps 60) self_critical=(-train_steps 2)"
    write_lines("tiny.conf", [settings])
    command = "starter/run.sh msrvtt_data MSRVTT_Videos w --wordnet wordnet --setting tiny.conf"
    shell(f"{Path(__file__).parents[2]}/recipes/{command}")
    assert len(set(lines("w/examples/imagined.src"))) == 4 * 4
    assert "a close up of scissors" in lines("w/examples/things.tgt")
    said = Captioner("w/starter.pt").describe("new_videos/new 0.mp4", candidates=50)
    assert re.fullmatch(r"[A-Z].*\.", said.caption) and "dildo" not in str(said.candidates)
