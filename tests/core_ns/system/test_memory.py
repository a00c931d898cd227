import psutil

from core_ns.system import memory
from tests.core_ns.captures import refused


def test_a_container_limit_counts(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr(memory, "CONTAINER_LIMIT_FILES", (limit, tmp_path / "absent"))
    limit.write_text("max\n")
    memory.require_memory(2e8, "The grid", "Use a smaller one.")
    limit.write_text(f"{psutil.Process().memory_info().rss + 10**8}\n")
    with refused("The grid would take 0.2 GB of memory, but 0.1 GB is free. Use a smaller one."):
        memory.require_memory(2e8, "The grid", "Use a smaller one.")
