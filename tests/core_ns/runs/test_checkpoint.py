import pytest
import torch

from core_ns.errors import UserError
from core_ns.runs.checkpoint import list_checkpoints, read_checkpoint, write_checkpoint
from core_ns.system.files import atomic_write
from tests.runs import file_size_limit


def test_a_failed_write_leaves_the_last_checkpoint_and_no_litter(tmp_path):
    folder = tmp_path / "models"
    good = write_checkpoint(folder, {"step": 1, "values": torch.ones(3)})
    with file_size_limit(1_000_000), pytest.raises(UserError, match="Cannot write .*step-000000002.ckpt: File too"):
        write_checkpoint(folder, {"step": 2, "values": torch.ones(1_000_000)})
    assert set(tmp_path.rglob("*")) == {folder, good}
    assert torch.load(good, weights_only=True)["values"].tolist() == [1, 1, 1]


def test_a_file_keeps_its_old_content_until_the_new_is_whole(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with atomic_write(path, scratch=tmp_path / "scratch") as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"


def test_damage_inside_a_tensor_is_noticed(tmp_path):
    path = write_checkpoint(tmp_path / "models", {"step": 1, "pipeline": {"values": torch.ones(10_000)}})
    content = path.read_bytes()
    path.write_bytes(content[:9000] + bytes(8) + content[9008:])
    with pytest.raises(UserError, match="damaged"):
        read_checkpoint(path)


def test_stray_files_are_not_listed(tmp_path):
    folder = tmp_path / "models"
    written = [write_checkpoint(folder, {"step": step}) for step in (9, 10)]
    (folder / "best.ckpt").touch()
    assert list_checkpoints(folder) == written
