"""Finding, reading and safely writing checkpoint files. docs/formats.md describes what they hold."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from core_ns.errors import UserError, plain_cause
from core_ns.runs.packed.container import is_packed
from core_ns.system.files import atomic_write

FORMAT_VERSION = 2
MODEL_FOLDER = Path("nerfstudio_models")


def checkpoint_path(folder: Path, step: int) -> Path:
    """The name under which nerfstudio's commands look for a step."""
    return folder / f"step-{step:09d}.ckpt"


def list_checkpoints(folder: Path, below: str = "") -> list[Path]:
    """The checkpoints in a folder, oldest first. Other files are ignored."""
    return sorted(path for path in folder.glob(below + "*.ckpt") if re.fullmatch(r"step-\d{9}", path.stem))


def find_checkpoint(run: Path, step: int | None = None, model_folder: Path = MODEL_FOLDER) -> Path:
    """The checkpoint of a step, by default the last. `run` is a config.yml, a folder, or the checkpoint itself."""
    run = absolute(run)
    if not run.exists():
        raise UserError(f"There is no run at {run}: it does not exist.")
    if is_packed(run):
        raise UserError(f"{run} is a packed file, which can be drawn and exported but not trained on. Name the run.")
    if run.is_file() and run.suffix not in (".yml", ".yaml"):
        return run
    folder = run.parent if run.is_file() else run
    folder = folder / model_folder if (folder / model_folder).is_dir() else folder
    # A run that was given --relative-model-dir has another name for it.
    found = list_checkpoints(folder) or ((folder / "config.yml").is_file() and list_checkpoints(folder, "*/"))
    if not found:
        raise UserError(f"{folder} holds no checkpoint. Name a run's folder, which is the one with config.yml in it.")
    if step is None:
        return found[-1]
    if (path := checkpoint_path(found[-1].parent, step)) not in found:
        raise UserError(f"{folder} holds no checkpoint of step {step}; its last is {found[-1].name}.")
    return path


def absolute(path: Path) -> Path:
    """Links are kept, because images are looked up beside the name that the user gave."""
    return Path(os.path.abspath(path.expanduser()))


def check_version(pipeline_state: Mapping[str, Any]) -> None:
    """Refuse a state that this release cannot read."""
    version = pipeline_state.get("format_version")
    if version is None:
        raise UserError("The checkpoint has no format version, so no fastfields method wrote it.")
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"The checkpoint has format version {version}, and this release of fastfields reads those up to "
            f"{FORMAT_VERSION}. Upgrade fastfields."
        )


def require_entries(state: Mapping[str, Any], *names: str) -> None:
    """Refuse a state that lacks any of the named entries."""
    if missing := [name for name in names if name not in state]:
        raise UserError(f"The checkpoint is incomplete: it lacks {', '.join(missing)}.")


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, running no code from it."""
    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch does not look at the checksums that it wrote
            if archive.testzip():
                raise zipfile.BadZipFile
        state = torch.load(path, map_location="cpu", weights_only=True)
        pipeline_state = state["pipeline"]
    except Exception as error:  # torch raises half a dozen types, depending on where the damage is
        if plain_cause(error):
            raise
        if isinstance(error, PermissionError):
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        raise UserError(
            f"{path} is cut short or damaged, or is no fastfields checkpoint ({type(error).__name__} while reading it)."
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
