"""The last words of a finished run."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from core_ns.errors import UserError
from core_ns.system.console import say
from core_ns.viewing.held_out import HeldOutSample

if TYPE_CHECKING:
    from core_ns.pipeline import FastPipeline

_ESTIMATE_SECONDS = 1.5


def report_end(pipeline: FastPipeline, config_path: Path, has_trained: bool) -> None:
    """Print an estimate of what ns-eval would find, and the commands that a user wants next.

    A finished run that was only saved again gets no estimate, since its photos may be gone.
    """
    say(f"Training finished. {_estimate(pipeline) if has_trained else ''}".strip())
    export = pipeline.export_commands()[0]
    commands = {
        "Look at it": ["ns-viewer", "--load-config", str(config_path)],
        "Score it": ["ns-eval", "--load-config", str(config_path)],
        f"Export the {export.title.lower()}": export.words(config_path),
    }
    for purpose, words in commands.items():
        say(f"{purpose} with: {shlex.join(words)}")


def _estimate(pipeline: FastPipeline) -> str:
    try:
        dataset = pipeline.datamanager.held_out_dataset("test")
        if not dataset.metadata.get("held_out", True):
            return "The run holds out no views."
        sample = HeldOutSample(pipeline, dataset, _ESTIMATE_SECONDS)
        score = sample.psnr()
    except UserError as error:  # the run itself is saved and sound
        return f"Its held-out views could not be scored: {error}"
    return f"Held-out PSNR: about {score:.1f} dB, from some pixels of {len(sample.views)} of {len(dataset)} views."
