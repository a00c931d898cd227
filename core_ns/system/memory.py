"""Refuses work that cannot fit in memory, before the system kills the process for it."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from core_ns.errors import UserError

OWN_CGROUPS, CGROUP_MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroup v2 and v1: the controller, the files of the limit and the usage, and the prefix of totals in memory.stat.
_CGROUP_VERSIONS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _room_in_cgroups() -> Iterator[int]:
    """The bytes left in the process's cgroup and in each one above it. psutil reports the host's memory even there."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.is_file() else ():
        _, controllers, own = line.split(":", 2)
        for controller in _CGROUP_VERSIONS.keys() & controllers.split(","):
            limit, usage, prefix = _CGROUP_VERSIONS[controller]
            # A container may see only the upper end of the path, and a group with no limit has no number.
            for group in (Path(own.lstrip("/")), *Path(own.lstrip("/")).parents):
                folder = CGROUP_MOUNT / controller / group
                with suppress(OSError, ValueError):
                    room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    # Cached files count as used, but give way.
                    yield room + sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def _room_under_ulimits(process: Any) -> Iterator[int]:
    """The bytes left under `ulimit -v` and `ulimit -d`, which only Linux enforces."""
    if sys.platform == "linux":
        import resource

        used = process.memory_info()
        for kind, size in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield limit - size


def available_memory(device: torch.device | str = "cpu") -> int:
    """The bytes that this process can still allocate on `device`."""
    device = torch.device(device)
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        cached = torch.cuda.memory_reserved(index) - torch.cuda.memory_allocated(index)
        return torch.cuda.mem_get_info(index)[0] + cached
    import psutil  # slow to import, and every nerfstudio command imports this module

    rooms = [psutil.virtual_memory().available, *_room_in_cgroups(), *_room_under_ulimits(psutil.Process())]
    return max(min(rooms), 0)


def require_memory(num_bytes: float, what: str, remedy: str, device: torch.device | str = "cpu") -> None:
    """Stops with "<what> would take ... <remedy>" unless `num_bytes` more fit on `device`."""
    available = available_memory(device)
    if num_bytes > available:
        kind = "GPU memory" if torch.device(device).type == "cuda" else "memory"
        raise UserError(
            f"{what} would take {num_bytes / 1e9:,.1f} GB of {kind}, but {available / 1e9:,.1f} GB is free. {remedy}"
        )
