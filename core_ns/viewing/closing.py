"""The last words of a finished run."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from core_ns.errors import UserError
from core_ns.system.console import say
from core_ns.viewing.fog import fog_warning
from core_ns.viewing.held_out import HeldOutSample

if TYPE_CHECKING:
    from core_ns.pipeline import FastPipeline

_ESTIMATE_SECONDS = 1.5


def report_end(pipeline: FastPipeline, config_path: Path, steps: int, has_trained: bool) -> None:
    """Print an estimate of what ns-eval would find after `steps`, and the commands that a user wants next.

    A finished run that was only saved again gets no estimate, since its photos may be gone.
    """
    say(f"Training finished. {_estimate(pipeline, steps) if has_trained else ''}".strip())
    export = pipeline.export_commands()[0]
    commands = {
        "Look at it": ["ns-viewer", "--load-config", str(config_path)],
        "Score it": ["ns-eval", "--load-config", str(config_path)],
        f"Export the {export.title.lower()}": export.words(config_path),
    }
    for purpose, words in commands.items():
        say(f"{purpose} with: {shlex.join(words)}")


def _estimate(pipeline: FastPipeline, steps: int) -> str:
    try:
        dataset = pipeline.datamanager.held_out_dataset("test")
        sample, line = None, "The run holds out no views."
        if dataset.metadata.get("held_out", True):
            sample = HeldOutSample(pipeline, dataset, _ESTIMATE_SECONDS)
            score, count = sample.psnr(), len(sample.views)
            line = f"Held-out PSNR: about {score:.1f} dB, from some pixels of {count} of {len(dataset)} views."
        return f"{line}\n{fog_warning(pipeline, sample, steps)}"
    except (OSError, RuntimeError, UserError) as error:  # the run is saved and sound; a stock parser may lack the split
        return f"Its held-out views could not be scored: {error}"
