import pytest
from toy import shell

from onmt_clip4cap.cli.main import build_parser
from onmt_clip4cap.errors import reported_by

HEAVY = ["torch", "onmt", "pandas", "open_clip", "matplotlib"]


def imported_by(code):
    modules = shell(f'python -c "{code}; import sys; print(*sys.modules)"').stdout.split()
    return [name for name in HEAVY if name in modules]


def test_help_imports_nothing_heavy():
    assert imported_by("from onmt_clip4cap.cli.main import *; build_parser().format_help()") == []


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("metrics.score_files selection.vote_files selection.curves decoding.run_stops", "torch"),
        ("extractors.extraction extractors.vtm.training", "onmt"),
    ],
)
def test_a_command_loads_no_heavy_library_that_it_can_do_without(modules, absent):
    code = "; ".join(f"import onmt_clip4cap.{module}" for module in modules.split())
    assert absent not in imported_by(code)


def test_a_reader_that_stops_early_is_no_error_to_report(tmp_path):
    script = tmp_path / "talk.py"
    script.write_text(
        "from onmt_clip4cap.errors import reported_by\n"
        "with reported_by('talk'):\n"
        "    while True: print('a caption')\n"
    )
    result = shell(f"python {script} | head -1")
    assert (result.stdout, result.stderr) == ("a caption\n", "")


@pytest.mark.parametrize(
    "command",
    [
        "extract v -o f --backbone",
        "caption m.pt v --vtm",
        "score a.json --videos",
        "vtm eval --vtm",
    ],
)
def test_a_model_or_file_named_twice_is_refused(command, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([*command.split(), "first", command.split()[-1], "second"])
    assert "given twice, as first and second" in capsys.readouterr().err


def test_text_that_the_locale_cannot_spell_gives_one_message():
    with pytest.raises(SystemExit, match="talk: error: .*PYTHONUTF8=1"), reported_by("talk"):
        "caf\xe9".encode("ascii")
