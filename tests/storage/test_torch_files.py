import os

import pytest
import torch

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage.torch_files import load_torch_file

pytestmark = pytest.mark.parametrize("is_zip", [True, False])


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_tensors_load_from_both_containers(tmp_path, is_zip):
    grid = torch.arange(12.0).view(3, 4)
    content = {"layer": torch.nn.Linear(2, 3).half().state_dict(), "views": [grid.T, grid[1:, 2]]}
    torch.save(content, tmp_path / "a.bin", _use_new_zipfile_serialization=is_zip)
    torch.testing.assert_close(load_torch_file(tmp_path / "a.bin"), content, atol=0, rtol=0)


def test_a_cut_file_is_named(tmp_path, is_zip):
    path = tmp_path / "a.bin"
    torch.save(torch.ones(1000), path, _use_new_zipfile_serialization=is_zip)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="a.bin is damaged"):
        load_torch_file(path)


def test_code_in_a_file_does_not_run(tmp_path, is_zip):
    content = MakesAFolder(tmp_path / "made")
    torch.save(content, tmp_path / "a.bin", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match="a.bin holds a .*mkdir"):
        load_torch_file(tmp_path / "a.bin")
    assert not (tmp_path / "made").exists()
