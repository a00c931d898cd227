"""Tells a run that learnt no scene, as happens with wrong poses that the photos had too little texture to expose."""

from __future__ import annotations

from typing import TYPE_CHECKING

from core_ns.capture.checks.advice import new_poses_advice
from core_ns.viewing.held_out import HeldOutSample

if TYPE_CHECKING:
    from core_ns.pipeline import FastPipeline

MIN_STEPS = 100
"""A shorter run is a trial, which may end before any shape has formed."""
MIN_GAIN_DB = 1.5
_SECONDS = 0.5


def fog_warning(pipeline: FastPipeline, held_out: HeldOutSample | None, steps: int) -> str:
    """A line if the model draws views hardly better than an average of the photos does, and otherwise ""."""
    datamanager = pipeline.datamanager
    if steps < MIN_STEPS or (held_out and not _is_fog(held_out)):
        return ""
    # Refined cameras may drift away from the held-out ones, together with a sound scene.
    needs_training_views = held_out is None or datamanager.config.refines_cameras
    if needs_training_views and not _is_fog(HeldOutSample(pipeline, datamanager.train_dataset, _SECONDS)):
        return ""
    return (
        "The result is fog: it shows the views hardly better than an average of the photos does. Unless the run was "
        f"too short, the poses or lenses do not fit the photos. {new_poses_advice(datamanager.config.dataparser.data)}"
    )


def _is_fog(sample: HeldOutSample) -> bool:
    return (sample.last_psnr or sample.psnr()) < sample.psnr_without_scene() + MIN_GAIN_DB
