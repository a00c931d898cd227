"""Joins the viewer to a run that is training."""

from __future__ import annotations

import time
from collections.abc import Callable

from nerfstudio.engine.trainer import Trainer

from core_ns.training.progress import TrainingProgress
from core_ns.viewing.viewer import FastViewer


class LiveViewer(FastViewer):
    """The viewer of ns-train. `has_to_go_on` tells when the trainer must not be held up any longer."""

    def __init__(
        self, trainer: Trainer, progress: TrainingProgress, steps_done: int, has_to_go_on: Callable[[], bool]
    ) -> None:
        self._trainer, self._progress, self._has_to_go_on = trainer, progress, has_to_go_on
        super().__init__(
            trainer.config.viewer,
            trainer.base_dir / "config.yml",
            trainer.pipeline,  # type: ignore[arg-type]
            progress.report(steps_done),
            "paused" if trainer.training_state == "paused" else "training",
            trainer.train_lock,
            on_resume=lambda: setattr(trainer, "training_state", "training"),  # ends the wait of --start-paused
        )

    def between_steps(self, steps_done: int) -> None:
        """Show the progress, let pictures be drawn, and save and wait if Pause was pressed."""
        status = self.status
        status.count_step(steps_done, lambda: self._progress.report(steps_done))
        self._give_way()
        if not status.wants_pause or self._has_to_go_on():
            return
        with self._progress.paused():
            self._trainer.save_checkpoint(steps_done - 1)
            status.show("paused", self._progress.report(steps_done))
            while status.wants_pause and not self._has_to_go_on():
                time.sleep(0.02)
            status.show("training", self._progress.report(steps_done))

    def _give_way(self) -> None:
        """Python's locks are not fair, so the trainer would take the model again before a waiting picture could."""
        while self.is_moving and not self._has_to_go_on():
            time.sleep(0.01)
        with self._queue:
            pass
