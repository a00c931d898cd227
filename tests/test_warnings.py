import subprocess
import sys
import tomllib
import warnings
from pathlib import Path

import pytest

import fastfields_warnings

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def is_shown():
    with warnings.catch_warnings(record=True) as shown:
        message = "`torch.cuda.amp.GradScaler(args...)` is deprecated."
        warnings.warn_explicit(message, FutureWarning, "trainer.py", 1, "nerfstudio.engine.trainer")
    return bool(shown)


@pytest.fixture(autouse=True)
def no_filters():
    with warnings.catch_warnings():
        warnings.resetwarnings()
        yield


@pytest.mark.parametrize(
    ("command", "is_ours"),
    [
        ("/bin/ns-train tensorf-vm --data fox", True),
        ("ns-train.exe mpi-fast", True),
        ("ns-camp cameras", True),
        ("ns-eval --load-config ours.yml", True),
        ("ns-export pointcloud --load_config=ours.yml", True),
        ("ns-train nerfacto --data tensorf-vm", False),
        ("ns-train", False),
        ("ns-viewer --load-config stock.yml", False),
        ("ns-viewer --load-config absent.yml", False),
        ("train.py tensorf-vm ours.yml", False),
    ],
)
def test_warnings_are_hidden_for_our_runs_alone(command, is_ours, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ours.yml").write_text("!!python/object:core_ns.config.FastTrainerConfig\n")
    Path("stock.yml").write_text("!!python/object:nerfstudio.engine.trainer.TrainerConfig\n")
    monkeypatch.setattr(sys, "argv", command.split())
    fastfields_warnings.on_torch_import()
    assert is_shown() != is_ours


def test_a_block_takes_back_its_own_filters_and_no_others():
    with fastfields_warnings.hidden():
        warnings.filterwarnings("ignore", "a library's own")
        with fastfields_warnings.hidden():
            pass
        assert not is_shown()
    assert is_shown() and len(warnings.filters) == 1


def test_pytorchs_entry_point_comes_before_nerfstudios_first_warning(tmp_path):
    # Declared anew, since an editable install keeps the entry points that it was made with.
    (package := tmp_path / "hook-0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: hook\nVersion: 0\n")
    (target,) = PROJECT["entry-points"]["torch.backends"].values()
    (package / "entry_points.txt").write_text(f"[torch.backends]\nhook = {target}\n")
    code = "import sys; sys.argv = ['ns-train', 'tensorf-vm']; import nerfstudio.field_components.activations"
    code += ", nerfstudio.cameras.camera_utils"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
