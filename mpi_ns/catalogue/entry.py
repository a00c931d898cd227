"""One scene of a catalogue: whether it is up to date, and its build in a process of its own."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from core_ns.system.destination import Destination
from core_ns.system.media import is_video, scene_name
from core_ns.system.memory import available_memory
from mpi_ns.export.files import DESCRIPTION, IMAGE_PATTERNS, PAGE, RECORD, THUMBNAIL
from mpi_ns.export.migrations import unchanged_entry

COMMAND, LOGS = "ns-mpi build", "logs"
RESULT = "result"
"""The folder, within a build's own, whose files become the scene's."""
_BYTES_PER_BUILD = 5e9
_CORES_PER_BUILD = 4
_USAGE_ERROR = 2


def builds_at_once(wanted: int | None) -> int:
    """The number of scenes that this machine builds at once: as `wanted` or by its cores, if memory allows."""
    devices = ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)
    room = int(min(map(available_memory, devices)) / _BYTES_PER_BUILD)
    return max(min(wanted or _cores() // _CORES_PER_BUILD, room), 1)


def _cores() -> int:
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def read_record(folder: Path) -> dict[str, Any] | None:
    """What a finished build left in a scene's folder, or None if the folder is no such one."""
    try:
        record = json.loads((folder / RECORD).read_text())
        return {key: record[key] for key in ("name", "flags", "inputs", "outputs")}
    except (OSError, ValueError, LookupError, TypeError):
        return None


def stamps(paths: list[str]) -> dict[str, list[int] | None]:
    """Each file's size and time of last change, or None if it is missing."""
    found = {path: os.stat(path) for path in paths if os.path.exists(path)}
    return {path: [found[path].st_size, found[path].st_mtime_ns] if path in found else None for path in paths}


@dataclass(frozen=True)
class Entry:
    capture: Path
    catalogue: Path
    flags: tuple[str, ...]

    @property
    def slug(self) -> str:
        """Its folder in the catalogue. The digest keeps captures of one name apart."""
        name = re.sub(r"[^A-Za-z0-9]+", "-", scene_name(self.capture))
        return f"{name.strip('-')[:40] or 'scene'}-{hashlib.sha256(os.fsencode(self.capture)).hexdigest()[:8]}"

    @property
    def log(self) -> Path:
        return self.catalogue / LOGS / f"{self.slug}.log"

    def _listing(self) -> list[str]:
        """The capture's files, which tell when one is added. A file manager's own and the catalogue's do not count."""
        if is_video(self.capture):
            return [str(self.capture)]
        root = self.capture.parent if self.capture.is_file() else self.capture
        files, seen = [], {os.path.realpath(self.catalogue)}
        for folder, below, names in os.walk(root, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                below.clear()
                continue
            seen.add(real)
            below[:] = sorted(name for name in below if name[0] != ".")
            files += [os.path.join(folder, name) for name in names if name[0] != "." and name != "Thumbs.db"]
        return files

    def is_finished(self) -> bool:
        """Whether it was built whole, with these flags, from the files as they are now."""
        if (record := read_record(self.catalogue / self.slug)) is None:
            return False
        inputs = record["inputs"]
        is_whole = all((self.catalogue / self.slug / name).exists() for name in record["outputs"])
        return is_whole and record["flags"] == list(self.flags) and stamps([*inputs, *self._listing()]) == inputs

    def build(self, at_once: int) -> str | None:
        """Builds it, and returns None or the cause of a failure, which leaves any earlier build in place."""
        names = RECORD, PAGE, DESCRIPTION, THUMBNAIL
        folder = self.catalogue / self.slug
        destination = Destination(folder, COMMAND, names, IMAGE_PATTERNS, [self.capture], unchanged_entry)
        destination.check()
        for stale in self.catalogue.glob(f".{self.slug}-*"):  # left by a process that was killed
            shutil.rmtree(stale, ignore_errors=True)
        inputs = stamps(self._listing())
        with tempfile.TemporaryDirectory(prefix=f".{self.slug}-", dir=self.catalogue) as work:
            if status := self._run_worker(work, threads=max(_cores() // at_once, 1)):
                return f"{self._cause(status)} (see {self.log})"
            result = Path(work, RESULT)
            record: dict[str, Any] = json.loads((result / RECORD).read_text())
            outputs = [path.relative_to(result).as_posix() for path in result.rglob("*")]
            record |= {"flags": self.flags, "inputs": record["inputs"] | inputs, "outputs": outputs}
            with destination.staged() as staging:
                shutil.copytree(result, staging, copy_function=shutil.move, dirs_exist_ok=True)
                (staging / RECORD).write_text(json.dumps(record))
        return None

    def _cause(self, status: int) -> str:
        if status == _USAGE_ERROR:
            return "ns-train mpi-fast does not take these --train-flags"
        last_line = self.log.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]
        return f"it was killed by signal {-status}" if status < 0 else last_line.removeprefix("Error: ")

    def _run_worker(self, work: str, threads: int) -> int:
        command = [
            sys.executable,
            "-m",
            "mpi_ns.catalogue.worker",
            str(os.getpid()),
            str(self.capture),
            work,
            *self.flags,
        ]
        variables = (
            os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)) | {"PYTHONUTF8": "1"}
        )
        with self.log.open("wb") as log:
            return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables)
