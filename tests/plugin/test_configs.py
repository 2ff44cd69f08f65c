import pytest
from onmt.bin.preprocess import _get_parser

CONFIG = """# légendes
save_data: 1.10
src_dir: 007
train_src: [no, café.src]
train_tgt:
  - 1e5
  - 12:30
valid_src:
seed: 010
lower: yes
overwrite: false
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_is_read_as_it_was_typed(tmp_path, encoding):
    (tmp_path / "a.yaml").write_text(CONFIG, encoding, newline="\r\n")
    opt = _get_parser().parse_args(["-config", str(tmp_path / "a.yaml")])
    assert (opt.save_data, opt.src_dir, opt.valid_src, opt.seed) == ("1.10", "007", None, 10)
    assert (opt.train_src, opt.train_tgt) == (["no", "café.src"], ["1e5", "12:30"])
    assert (opt.lower, opt.overwrite) == (True, False)


def test_a_saved_config_gives_the_same_options(tmp_path):
    given = ["-save_data", "é", "-train_src", "a", "-train_tgt", "b", "-lower"]
    with pytest.raises(SystemExit):
        _get_parser().parse_args([*given, "-save_config", str(tmp_path / "a.yaml")])
    opt = _get_parser().parse_args(["-config", str(tmp_path / "a.yaml")])
    assert (opt.save_data, opt.train_src, opt.lower) == ("é", ["a"], True)


def test_broken_yaml_is_refused_with_its_line(tmp_path, capsys):
    (tmp_path / "a.yaml").write_text("lower: true\n\tseed: 1\n")
    with pytest.raises(SystemExit):
        _get_parser().parse_args(["-config", str(tmp_path / "a.yaml")])
    assert "line 2" in capsys.readouterr().err.partition("a.yaml")[2]


def test_a_path_keeps_its_decomposed_accents(tmp_path):
    (tmp_path / "a.yaml").write_text("save_data: cafe\u0301\ntrain_src: a\ntrain_tgt: b\n", "utf-8")
    assert _get_parser().parse_args(["-config", str(tmp_path / "a.yaml")]).save_data == "cafe\u0301"
