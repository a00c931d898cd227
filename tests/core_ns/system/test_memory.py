import sys

import psutil
import pytest

from core_ns.system import memory
from tests.core_ns.captures import refused

MB = 10**6
V2 = "0::/jobs/7/step", "", "memory.max", "memory.current", "max", "inactive_file"
V1 = "4:memory:/jobs/7/step", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", 2**63, "total_inactive_file"


@pytest.mark.parametrize("limited", ["", "jobs/7", "jobs/7/step"])
@pytest.mark.parametrize(("line", "mount", "limit", "usage", "unlimited", "cached"), [V2, V1])
def test_the_limit_of_any_cgroup_above_the_process_counts(
    tmp_path, monkeypatch, limited, line, mount, limit, usage, unlimited, cached
):
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_MOUNT", tmp_path)
    (tmp_path / "own").write_text(f"5:cpu,cpuacct:/other\n{line}\n")
    for group, most in {"jobs/7/step": unlimited, "other": MB, limited: 900 * MB}.items():
        (folder := tmp_path / mount / group).mkdir(parents=True, exist_ok=True)
        (folder / limit).write_text(f"{most}\n")
        (folder / usage).write_text(f"{850 * MB}\n")
        (folder / "memory.stat").write_text(f"anon {800 * MB}\n{cached} {50 * MB}\n")
    assert memory.available_memory() == 100 * MB
    with refused("The grid would take 0.2 GB of memory, but 0.1 GB is free. Use a smaller one."):
        memory.require_memory(200 * MB, "The grid", "Use a smaller one.")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_a_limit_on_the_address_space_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 500 * MB, before[1]))
    try:
        assert 0 < memory.available_memory() < 600 * MB
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
