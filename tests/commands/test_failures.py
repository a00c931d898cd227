"""What goes wrong around a command mends itself, or ends it with one true line."""

import shutil
import sys

import psutil
import pytest
from numba.core.caching import FunctionCache, UserProvidedCacheLocator

from core_ns.errors import UserError, plain_cause
from core_ns.kernels import cpu
from core_ns.system import memory
from tests.commands.in_process import assert_refused
from tests.commands.plan import SMALL_MODEL
from tests.commands.processes import started
from tests.runs import last_checkpoint, load, run_folder, train

limits_a_process = pytest.mark.skipif(sys.platform != "linux", reason="it sets the limits of another process")
ENDLESS = "--vis", "tensorboard", "--max-num-iterations", 10**6, *SMALL_MODEL


def error_lines(command):
    return [line for line in command.output.splitlines() if "Error" in line]


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_checkpoint_that_is_cut_short_is_named_by_every_command(brief_camp_run, share, camera_path, tmp_path):
    run = shutil.copytree(brief_camp_run[1], tmp_path / "run")
    checkpoint, out = last_checkpoint(run), tmp_path / "out"
    checkpoint.write_bytes(checkpoint.read_bytes()[: int(share * checkpoint.stat().st_size)])
    for command, *flags in (
        ("ns-eval", "--output-path", out / "scores.json"),
        ("ns-render camera-path", *camera_path, "--output-path", out / "a.mp4"),
        ("ns-export pointcloud", "--output-dir", out),
        ("ns-viewer", "--viewer.websocket-host", "127.0.0.1"),
        ("ns-tensorf mesh", "--output", out / "a.ply"),
        ("ns-camp cameras", "--output-dir", out),
        ("ns-mpi export", "--output-dir", out),
    ):
        assert_refused(f"{checkpoint} is cut short", tmp_path, command, "--load-config", run / "config.yml", *flags)
    with pytest.raises(UserError, match="is cut short"):
        train("tensorf-camp", out, "--load-dir", run)


@limits_a_process
def test_a_damaged_kernel_cache_is_mended_and_a_full_disk_stops_tensorboard(brief_camp_run, tmp_path, monkeypatch):
    # This process has filled the usual cache, of which the command gets a copy.
    copy = tmp_path / "cache" / UserProvidedCacheLocator.get_suitable_cache_subpath(cpu.__file__)
    shutil.copytree(FunctionCache(cpu._run).cache_path, copy)
    for path in (damaged := list(copy.glob(f"*.pixel_rays_{'?' * 12}-*.nbc"))):
        path.write_bytes(path.read_bytes()[:100])
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    with started(tmp_path, "ns-train", "tensorf-vm", "--data", brief_camp_run[0], *ENDLESS) as command:
        command.wait_until(lambda: list(tmp_path.glob("outputs/*/*/*/*/*.ckpt")))
        assert "Compiling kernels" in command.output and any(path.stat().st_size > 100 for path in damaged)
        (events,) = tmp_path.glob("outputs/*/*/*/events.*")
        # The command's own log must still have room.
        with events.open("ab") as file:
            file.write(bytes(10**6))
        psutil.Process(command.process.pid).rlimit(psutil.RLIMIT_FSIZE, (10**6, 10**6))
        assert command.exit_status() == 1
    (line,) = error_lines(command)
    assert line.startswith("Error: Cannot write ") and "Free some space" in line
    assert load(run_folder(tmp_path / "outputs"))["step"] >= 0


@limits_a_process
def test_memory_that_runs_out_under_ulimit(brief_camp_run, tmp_path):
    flags = "--data", brief_camp_run[0], *ENDLESS, "--pipeline.samples-per-batch", 2**22
    with started(tmp_path, "ns-train", "tensorf-vm", *flags) as command:
        command.wait_until(lambda: list(tmp_path.glob("outputs/*/*/*/*/*.ckpt")))
        process = psutil.Process(command.process.pid)
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms,) * 2)
        assert command.exit_status() == 1
    (line,) = error_lines(command)
    assert line.startswith("Error: The memory ran out")


@limits_a_process
def test_a_thread_or_a_library_that_finds_no_room_is_blamed_on_memory_only_under_ulimit():
    thread, library = RuntimeError("can't start new thread"), OSError("Could not find/load shared object file")
    library.__context__ = OSError("libllvmlite.so: failed to map segment from shared object")
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    if before[0] != psutil.RLIM_INFINITY:
        pytest.skip("the tests themselves run under ulimit -v")
    assert plain_cause(thread) is None and plain_cause(library) is None
    process.rlimit(psutil.RLIMIT_AS, (2**46, before[1]))
    try:
        assert all(plain_cause(error).startswith("The memory ran out") for error in (thread, library))
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def test_work_that_a_nested_cgroup_has_no_room_for_is_refused(capture, trained, tmp_path, monkeypatch):
    (group := tmp_path / "jobs" / "7").mkdir(parents=True)
    for name, text in {"memory.max": 300 * 10**6, "memory.current": 200 * 10**6, "memory.stat": "anon 1"}.items():
        (group / name).write_text(f"{text}\n")
    (tmp_path / "own").write_text("0::/jobs/7/step\n")
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_MOUNT", tmp_path)
    flags = "--load-config", trained, "--output", tmp_path / "a.ply", "--resolution", 512
    assert_refused("but 0.1 GB is free. Lower --resolution.", tmp_path, "ns-tensorf mesh", *flags)
    with pytest.raises(UserError, match="but 0.1 GB is free. Lower --pipeline.model.resolution"):
        flags = "--data", capture, "--max-num-iterations", 1, "--pipeline.model.density-rank", 1024
        train("tensorf-vm", tmp_path / "outputs", *flags)
