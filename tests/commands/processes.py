"""nerfstudio's commands as real processes, for the tests that need signals, a server or an exit status."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.process import tool
from tests.seed import SEED

T = TypeVar("T")

# Only a hang should reach this: the first run also compiles the kernels.
PATIENCE_SECONDS = 180


@dataclass
class Command:
    process: subprocess.Popen
    log: Path

    @property
    def output(self) -> str:
        return self.log.read_text("utf-8", errors="replace")

    def wait_until(self, condition: Callable[[], T]) -> T:
        """Poll while the command runs, and return the first true value."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            assert "Traceback" not in self.output, self.output
            time.sleep(0.02)
        return value

    def wait_for_text(self, pattern: str) -> re.Match:
        return self.wait_until(lambda: re.search(pattern, self.output))

    def exit_status(self) -> int:
        """Wait for an end with no traceback."""
        status = self.process.wait(PATIENCE_SECONDS)
        assert "Traceback" not in self.output, self.output
        return status


@contextmanager
def started(folder: Path, name: str, *arguments: object) -> Iterator[Command]:
    """Start a command in `folder`, without pymeshlab, and kill it if it outlives the block."""
    log = folder / f"{name}.log"
    if name == "ns-train" and arguments[1:]:
        arguments = arguments[0], "--machine.seed", SEED, *arguments[1:]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [tool(name), *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).with_name("missing"))},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield Command(process, log)
    finally:
        process.kill()
        process.wait()
