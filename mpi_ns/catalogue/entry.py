"""One scene of a catalogue: whether it is up to date, and its build in a process of its own."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs
import psutil
import torch

from core_ns.system.destination import Destination
from core_ns.system.memory import available_memory
from mpi_ns.catalogue.fingerprint import place_of
from mpi_ns.catalogue.record import COMMAND, Record, amend_record, encode_record, read_record
from mpi_ns.export.files import DESCRIPTION, IMAGE_PATTERNS, PAGE, RECORD, THUMBNAIL
from mpi_ns.export.migrations import unchanged_entry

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


def log_folder(catalogue: Path) -> Path:
    """Outside the catalogue, which is published, since a log names this machine's paths."""
    return platformdirs.user_log_path("fastfields") / f"catalogue-{place_of(catalogue)}"


@dataclass(frozen=True)
class Entry:
    capture: Path
    """With links resolved."""
    label: Path
    """The path that gives the scene its name."""
    folder: Path
    flags: tuple[str, ...]
    record: Record
    """What a build would leave now, but for its outputs."""

    @property
    def log(self) -> Path:
        """On the machine that builds it."""
        return log_folder(self.folder.parent) / f"{self.folder.name}.log"

    def is_finished(self) -> bool:
        """Whether it was built whole, under this name and with these flags, from the files as they are now."""
        built, wanted = read_record(self.folder), self.record
        if built is None or not wanted.capture.stamps:
            return False
        is_same = (built.name, built.settings, built.capture) == (wanted.name, wanted.settings, wanted.capture)
        return is_same and all((self.folder / name).exists() for name in built.outputs)

    def note_place(self) -> None:
        """Tells a finished scene where its capture is now."""
        built = read_record(self.folder)
        if built is not None and built != (moved := msgspec.structs.replace(self.record, outputs=built.outputs)):
            amend_record(self.folder, moved)

    def build(self, at_once: int) -> str | None:
        """Builds it, and returns None or the cause of a failure, which leaves any earlier build in place."""
        names = RECORD, PAGE, DESCRIPTION, THUMBNAIL
        destination = Destination(self.folder, COMMAND, names, IMAGE_PATTERNS, [self.capture], unchanged_entry)
        destination.check()
        with tempfile.TemporaryDirectory(prefix="fastfields-") as work:
            if status := self._run_worker(work, threads=max(_cores() // at_once, 1)):
                return f"{self._cause(status)} (see {self.log})"
            result = Path(work, RESULT)
            outputs = sorted(path.relative_to(result).as_posix() for path in result.rglob("*") if path.is_file())
            with destination.staged() as staging:
                shutil.copytree(result, staging, copy_function=shutil.move, dirs_exist_ok=True)
                (staging / RECORD).write_bytes(encode_record(msgspec.structs.replace(self.record, outputs=outputs)))
        return None

    def _cause(self, status: int) -> str:
        if status == _USAGE_ERROR:
            return "ns-train mpi-fast does not take these --train-flags"
        last_line = self.log.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]
        return f"it was killed by signal {-status}" if status < 0 else last_line.removeprefix("Error: ")

    def _run_worker(self, work: str, threads: int) -> int:
        arguments = os.getpid(), self.capture, self.label, work, *self.flags
        command = [sys.executable, "-m", "mpi_ns.catalogue.worker", *map(str, arguments)]
        variables = (
            os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)) | {"PYTHONUTF8": "1"}
        )
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("wb") as log:
            return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables)
