"""Runs a command and measures it.

A child's peak memory starts from its parent's, so the benchmark's own process must not import PyTorch.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class CannotMeasure(Exception):
    """A case gave no figures."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    memory_gb: float
    cpu_seconds: float


def tool(name: str, commands: Path | None = None) -> Path:
    """One of the `commands` of an environment, by default the running one, which need not be activated."""
    return (commands or Path(sys.executable).parent) / name


def run_measured(log: Path, *command: object, variables: dict[str, str] | None = None) -> Usage:
    """Run a command to its end, with `variables` added to its environment.

    Each line of its output goes to `log`, after the second at which it came.
    """
    words = [str(word) for word in command]
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w", encoding="utf-8") as output:
        print(shlex.join(words), file=output, flush=True)
        start = time.perf_counter()
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | (variables or {}),
            encoding="utf-8",
            errors="replace",
        )
        assert process.stdout is not None
        with process.stdout as lines:
            for line in lines:
                print(f"{time.perf_counter() - start:.2f} {line}", end="", file=output, flush=True)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise CannotMeasure(f"exit status {process.returncode}, see {log}")
    return Usage(seconds, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 1e9, usage.ru_utime + usage.ru_stime)


def last_number(pattern: str, log: Path) -> float:
    if not (found := re.findall(pattern, log.read_text("utf-8"))):
        raise CannotMeasure(f"{log} has nothing like {pattern}")
    return float(found[-1])
