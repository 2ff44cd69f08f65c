import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from toy import lines, shell

from onmt_clip4cap import Captioner
from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.cleaning import clean
from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.metrics.scoring import Scorer

pytestmark = pytest.mark.usefixtures("downloads")
RECIPES = Path(__file__).parents[2] / "recipes"


@pytest.fixture
def small(tiny_clip):
    return f"--setting small --backbone {tiny_clip}"


def test_the_quick_start_learns_to_describe_unseen_videos():
    output = shell("quickstart.sh").stdout
    references = read_references("work/quickstart/lists/test.refs.json")
    assert not references.keys() & read_references("work/quickstart/lists/train.refs.json").keys()
    captions = dict(re.findall(r"^(video\d+): (.*)", output, re.MULTILINE))
    n_right = sum(captions[video] in map(clean, references[video]) for video in references)
    assert n_right >= 0.8 * len(references)
    expected = Scorer(references).score(captions).overall["CIDEr"]
    assert re.search(rf"CIDEr +{100 * expected:.2f}", output)

    # From the files, with the default backbone.
    captioner = Captioner("work/quickstart/model/model.pt")
    videos = [f"work/quickstart/videos/{video}.mp4" for video in captions]
    n_same = sum(text == captions[path.stem] for path, text in captioner.caption_all(videos))
    assert n_same >= len(captions) - 1


def test_the_quick_start_captions_videos_alone_with_the_starter():
    printed = shell("quickstart.sh new_videos").stdout
    assert re.fullmatch(r"(new_videos/new \d.mp4\t[A-Z].*\.\n){3}", printed)


@pytest.mark.slow
def test_the_quick_start_takes_own_videos_and_a_rerun_keeps_the_model():
    first = shell("quickstart.sh videos captions.csv --work 'my work'")
    again = shell("quickstart.sh videos captions.csv --work 'my work'")
    assert "20 videos read" in first.stderr and "0 videos read, and 20" in again.stderr
    assert first.stdout == again.stdout
    caption = Captioner("my work/model/model.pt").caption("new_videos/new 0.mp4")
    assert re.match("A (red|green|blue|yellow) ", caption)

    Path("captions.csv").write_text(Path("captions.csv").read_text().replace("dark", "black"))
    changed = shell("quickstart.sh videos captions.csv --work 'my work'")
    assert "The earlier model is now my work/model/model-1.pt" in changed.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("quickstart.sh videos a.csv b.csv", "Usage: recipes/quickstart.sh"),
        ("quickstart.sh absent", "there is no video or folder absent"),
        ("starter/run.sh a videos c --wordnet b", "b does not hold WordNet"),
        ("quickstart.sh videos absent.csv", "absent.csv is not a file"),
        ("msrvtt/run.sh a b c", "give its univl.pretrained.bin with --univl"),
        ("msrvtt/run.sh a b c --setting huge", "there is no setting huge"),
        ("msvd/run.sh a b c --model recurrent", "--model is unknown"),
        ("msvd/run.sh a b c --models lstm", "there is no model lstm"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(command, message):
    result = shell(f"{RECIPES}/{command}", check=False)
    assert result.returncode != 0
    assert message in result.stderr
    assert not Path("c").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [("metrics=spice", "run 'clip4cap setup spice'"), ("disk_gb=999999", "about 999999 GB")],
)
def test_the_msrvtt_recipe_checks_its_needs_before_any_work(setting, message, tmp_path):
    Path("my.conf").write_text(f"source {RECIPES}/msrvtt/small.conf; {setting}")
    command = f"{RECIPES}/msrvtt/run.sh msrvtt_data MSRVTT_Videos w --setting ./my.conf"
    result = shell(f"XDG_CACHE_HOME={tmp_path} {command}", check=False)
    assert result.returncode == 1 and message in result.stderr
    assert not Path("w/lists").exists()


def test_the_msrvtt_recipe_extracts_on_all_gpus(small):
    Path("bin").mkdir()
    Path("bin/torchrun").write_text('#!/bin/sh\necho "$@"')
    Path("bin/torchrun").chmod(0o755)
    command = f"{RECIPES}/msrvtt/run.sh a b w {small} --gpus 4 --stage 4 --stop-stage 4"
    assert (
        "--nproc-per-node 4 --no-python clip4cap extract"
        in shell(f"PATH=bin:$PATH {command}").stdout
    )


def test_a_system_package_that_cannot_be_installed_is_named(tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("bash", "dirname"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    result = shell(f"PATH={tmp_path}/bin {RECIPES}/quickstart.sh", check=False)
    assert result.returncode == 1
    assert "ffmpeg is needed, and could not be installed" in result.stderr


def test_an_unsupported_python_is_named_before_anything_is_installed(tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("bash", "dirname", "ffprobe", "ffmpeg"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    (tmp_path / "bin/python3").symlink_to(shutil.which("false"))
    result = shell(f"PATH={tmp_path}/bin CLIP4CAP_VENV=v {RECIPES}/quickstart.sh", check=False)
    assert result.returncode == 1
    assert "Python 3.11 or 3.12 is needed" in result.stderr
    assert not Path("v").exists()


@pytest.mark.slow
def test_the_msrvtt_recipe(small):
    command = f"{RECIPES}/msrvtt/run.sh msrvtt_data MSRVTT_Videos w {small}"
    shell(command)
    assert "R@1" in Path("w/matching/9k-fixed-2.txt").read_text()
    assert Path("w/models/6k-6k-1-3/model_stops/test_scores.csv").exists()
    systems = pd.read_csv("w/ensemble/test/scores.csv")["system"]
    assert sorted(systems[:-3]) == ["6k-6k-1-1", "6k-6k-1-3"]  # none that has seen test videos

    finished = Path("w/models/6k-6k-1-3/model.pt").stat().st_mtime_ns
    shell(f"{command} --stage 3 --test-videos new_videos --test-refs new.csv")
    assert Path("w/models/6k-6k-1-3/model.pt").stat().st_mtime_ns == finished
    assert pd.read_csv("w/ensemble/outside-test/curve.csv")["models"].tolist() == list(range(1, 13))
    voted = read_hypotheses("w/ensemble/outside-test/voted.json")
    candidates = [lines(path) for path in Path("w/ensemble/outside-test").glob("*k-*.txt")]
    assert list(voted) == ["new 0", "new 1", "new 2"]
    assert all(x in column for x, *column in zip(voted.values(), *candidates, strict=True))


@pytest.mark.slow
def test_the_quality_recipe_leaves_a_model_its_options_and_a_table(tiny_clip):
    shell(f"clip4cap extract MSRVTT_Videos -o lite/features --backbone {tiny_clip}")
    Path("short.conf").write_text(
        "cross_entropy=(-rnn_size 32 -train_steps 40 -learning_rate 0.005)\n"
        "self_critical=(-train_steps 4 -save_checkpoint_steps 2)\n"
    )
    command = f"{RECIPES}/benchmarks/quality.sh msrvtt_data lite w --setting short.conf --models 2"
    table = shell(command).stdout
    assert len(re.findall(r"^(self-critical|ensemble) +\d.* to ", table, re.MULTILINE)) == 4
    options = "-data_type vec -src_dir lite/features -src w/lists/test.videos -output out.txt"
    shell(f"onmt_translate {options} -model w/best.pt $(cat w/best.options)")
    assert lines("out.txt") == lines("w/test/self-critical.txt")

    for name in ("model.pt", "model_step_4.pt"):  # as if it had been killed after step 2
        Path("w/self-critical-1", name).unlink()
    resumed = shell(f"{command} --stage 2 --stop-stage 2 && cat w/self-critical-1/log").stdout
    assert [resumed.count(f"model_step_{step}.pt") for step in (2, 4)] == [1, 2]


def test_weak_models_leave_the_shortlist():
    for name, score in {"a": 0.46, "b": 0.3, "c": 0.5, "d": 0.48}.items():
        Path(name).mkdir()
        Path(name, "val.json").write_text(f'{{"CIDEr": {score}}}')
    command = f"python {RECIPES}/msrvtt/ensemble.py shortlist ?/val.json --min-ratio"
    assert shell(f"{command} 0.9").stdout.split() == ["c", "d", "a"]
    assert shell(f"{command} 1").stdout.split() == ["c", "d"]


@pytest.mark.slow
def test_the_msvd_recipe(small):
    shell(f"{RECIPES}/msvd/run.sh youtube2text_iccv15 YouTubeClips w {small}")
    for model in ("recurrent", "transformer", "clip4caption"):
        scores = pd.read_csv(f"w/{model}/model/model_stops/val_scores.csv", index_col="step")
        assert scores["perplexity"][40] < 10  # of 19 tokens
        assert Path(f"w/{model}/model/model_stops/test_scores.csv").exists()
