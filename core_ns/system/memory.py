"""Refuses work that cannot fit in memory, before the system kills the process for it."""

from pathlib import Path

import torch

from core_ns.errors import UserError

# psutil reports the host's memory even inside a container. These hold the container's limit (cgroup v2 and v1).
CONTAINER_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def available_memory(device: torch.device | str = "cpu") -> int:
    """The bytes that this process can still allocate on `device`."""
    device = torch.device(device)
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        cached = torch.cuda.memory_reserved(index) - torch.cuda.memory_allocated(index)
        return torch.cuda.mem_get_info(index)[0] + cached
    import psutil  # slow to import, and every nerfstudio command imports this module

    limits = [path.read_text().strip() for path in CONTAINER_LIMIT_FILES if path.is_file()]
    in_use = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(limit) - in_use for limit in limits if limit.isdigit())])


def require_memory(num_bytes: float, what: str, remedy: str, device: torch.device | str = "cpu") -> None:
    """Stops with "<what> would take ... <remedy>" unless `num_bytes` more fit on `device`."""
    available = available_memory(device)
    if num_bytes > available:
        kind = "GPU memory" if torch.device(device).type == "cuda" else "memory"
        raise UserError(
            f"{what} would take {num_bytes / 1e9:,.1f} GB of {kind}, but {available / 1e9:,.1f} GB is free. {remedy}"
        )
