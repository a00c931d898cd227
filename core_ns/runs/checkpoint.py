"""Finding, reading and safely writing checkpoint files. docs/formats.md describes what they hold."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from core_ns.errors import UserError
from core_ns.system.files import atomic_write

FORMAT_VERSION = 1


def checkpoint_path(folder: Path, step: int) -> Path:
    """The name under which nerfstudio's commands look for a step."""
    return folder / f"step-{step:09d}.ckpt"


def list_checkpoints(folder: Path) -> list[Path]:
    """The checkpoints in a folder, oldest first. Other files are ignored."""
    return sorted(path for path in folder.glob("*.ckpt") if re.fullmatch(r"step-\d{9}", path.stem))


def check_version(pipeline_state: Mapping[str, Any]) -> None:
    """Refuse a state that this release cannot read."""
    version = pipeline_state.get("format_version")
    if version is None:
        raise UserError("The checkpoint has no format version, so no fastfields method wrote it.")
    if version != FORMAT_VERSION:
        raise UserError(
            f"The checkpoint has format version {version}, and this release of fastfields reads version "
            f"{FORMAT_VERSION}. Use the release that wrote it, or train again."
        )


def require_entries(state: Mapping[str, Any], *names: str) -> None:
    """Refuse a state that lacks any of the named entries."""
    if missing := [name for name in names if name not in state]:
        raise UserError(f"The checkpoint is incomplete: it lacks {', '.join(missing)}.")


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, running no code from it."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        pipeline_state = state["pipeline"]
    except Exception as error:  # torch raises half a dozen types, depending on where the damage is
        raise UserError(
            f"{path} is damaged, or is no fastfields checkpoint ({type(error).__name__} while reading it)."
        ) from error
    check_version(pipeline_state)
    require_entries(state, "step", "method", "experiment", "data", "settings", "keeps_checkpoints")
    return state


def write_checkpoint(folder: Path, state: Mapping[str, Any]) -> Path:
    """Write a checkpoint so that the folder holds only whole ones, whenever the process dies."""
    path = checkpoint_path(folder, state["step"])
    # nerfstudio parses a step from every name in the folder, so the unfinished file stays outside it.
    with atomic_write(path, scratch=folder.parent / "checkpoint.partial") as file:
        torch.save(state, file)
    return path
