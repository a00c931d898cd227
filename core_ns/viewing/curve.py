"""The curve of held-out PSNR in TensorBoard, Weights & Biases and Comet."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from nerfstudio.utils import writer

from core_ns.viewing.held_out import HeldOutSample

if TYPE_CHECKING:
    from core_ns.pipeline import FastPipeline

_POINTS = 40
_SAMPLE_SECONDS = 0.5
_TRAINING_PER_SCORING = 20
"""A point is left out unless the run has trained so many times as long as the one before took."""


class HeldOutCurve:
    """Scores the same pixels of the validation views at even steps of a run, and at its last."""

    def __init__(self, pipeline: FastPipeline, planned_steps: int) -> None:
        dataset = pipeline.datamanager.eval_dataset
        self._sample, self._planned_steps = HeldOutSample(pipeline, dataset, _SAMPLE_SECONDS), planned_steps
        self._name = "Held-out PSNR" if dataset.metadata.get("held_out", True) else "PSNR of training views"
        self._next_time = 0.0

    def after_step(self, step: int) -> None:
        """Log a point if one is due."""
        start, steps_done = time.monotonic(), step + 1
        is_due = steps_done % max(self._planned_steps // _POINTS, 1) == 0 and start >= self._next_time
        if is_due or steps_done == self._planned_steps:
            has_read_photos = bool(self._sample.views)
            writer.put_scalar(self._name, self._sample.psnr(), step)
            self._next_time = start + has_read_photos * _TRAINING_PER_SCORING * (time.monotonic() - start)
