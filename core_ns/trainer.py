"""nerfstudio's training loop, made safe to stop at any moment and to resume exactly."""

from __future__ import annotations

import math
import shlex
import signal
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import TRAIN_INTERATION_OUTPUT, Trainer
from nerfstudio.utils import writer
from nerfstudio.utils.rich_utils import CONSOLE

from core_ns.config import FastTrainerConfig
from core_ns.errors import UserError
from core_ns.kernels.launch import describe_backend
from core_ns.pipeline import DIVERGENCE_ADVICE, FastPipeline
from core_ns.runs.checkpoint import require_entries
from core_ns.runs.resume import Plan, set_data, settle_config
from core_ns.runs.saving import RunWriter
from core_ns.schedules import CosineScheduleConfig
from core_ns.system.console import say
from core_ns.training import ranks
from core_ns.training.interrupts import StopRequest
from core_ns.training.optimizers import FastOptimizers
from core_ns.training.progress import TrainingProgress
from core_ns.viewing.closing import report_end
from core_ns.viewing.curve import HeldOutCurve
from core_ns.viewing.live import LiveViewer
from core_ns.viewing.server import checked_address

# Reading the loss waits for the GPU, so it is summed there and read only this often.
STEPS_PER_LOSS_CHECK = 25


class FastTrainer(Trainer):
    """Runs the stock loop up to the planned last step, and saves only whole, healthy states."""

    config: FastTrainerConfig
    pipeline: FastPipeline

    def __init__(self, config: FastTrainerConfig, local_rank: int = 0, world_size: int = 1) -> None:
        config.check_flags()
        if config.machine.device_type == "cuda":
            torch.cuda.set_device(local_rank)  # kernels and collectives use the current GPU
        if ranks.rank():
            config.vis, config.start_paused = "tensorboard", False
            config.steps_per_eval_batch = config.steps_per_eval_image = config.steps_per_eval_all_images = 0
        self._resumed = resumed = settle_config(config)
        steps = config.max_num_iterations
        self.plan = resumed.plan(steps) if resumed else Plan(steps, steps)
        self._run = RunWriter(config, self.plan)
        if resumed:
            set_data(self._run.config, resumed.attach_to(config))
        self.saves = True
        """Whether checkpoints are written."""
        if config.viewer.websocket_port is None:
            # nerfstudio's search for a port binds all interfaces; viser tries the next port on the chosen host.
            config.viewer.websocket_port = config.viewer.websocket_port_default
        with CONSOLE.capture():  # its notes on what is switched off
            super().__init__(config, local_rank, world_size)
        self.train_lock: Any = threading.RLock()  # a save takes it too, within a step or not

        self._steps_done = 0
        self._stop_request = StopRequest()
        self._shut_down = self._stop_agreed = False
        self._progress = TrainingProgress(config.max_num_iterations)
        self._loss_sum = torch.zeros((), device=self.device)
        self._gradient_norms: dict[str, Any] = {}
        self.viewer: LiveViewer | None = None
        self._curve: HeldOutCurve | None = None
        self.reports_end = True
        """Whether a finished run estimates its held-out PSNR, and prints that and the next commands."""
        # The first step is saved at once, so that the new run folder can always be resumed.
        self._next_save_time = time.monotonic()

    @property
    def finished(self) -> bool:
        """Whether every planned step is done."""
        return self._steps_done >= self.config.max_num_iterations

    @property
    def stop_training(self) -> bool:
        """Read by the stock loop, which would otherwise add a whole run's steps to a resumed one."""
        if ranks.is_shared() and self._wants_to_stop:
            self.training_state = "training"  # the others wait for this rank's next step
        return self.finished or self._asked_to_stop

    @stop_training.setter
    def stop_training(self, stop: bool) -> None:
        self._shut_down = stop

    @property
    def _asked_to_stop(self) -> bool:
        """Alone, at any moment. With other ranks, only after a step that all know to be the last."""
        return self._stop_agreed if ranks.is_shared() and not self.finished else self._wants_to_stop

    @property
    def _wants_to_stop(self) -> bool:
        return self._shut_down or self._stop_request.signal_number is not None

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        has_viewer = "viewer" in self.config.vis.split("+")
        if has_viewer:
            checked_address(self.config.viewer)
        try:
            say(f"Training on {self.device}: {describe_backend(torch.device(self.device))}")
            with ExitStack() as self._muting:
                super().setup(test_mode)
        except KeyboardInterrupt:
            raise SystemExit(128 + signal.SIGINT) from None
        self.callbacks = [
            TrainingCallback([TrainingCallbackLocation.BEFORE_TRAIN_ITERATION], self._seed_step),
            *self.callbacks,
            TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], self._complete_step),
        ]
        config = self.config
        if self.reports_end and not ranks.rank():
            say(f"The run is saved in {self.base_dir}")
        if config.vis not in ("viewer", "viewer_legacy") and config.steps_per_eval_batch:
            self._curve = HeldOutCurve(self.pipeline, config.max_num_iterations)
        if self.viewer_state is not None:  # the legacy viewer, which would save camera paths in the capture
            self.viewer_state.datapath = self.base_dir
        if has_viewer:
            self.viewer = LiveViewer(
                self, self._progress, self._steps_done, lambda: self.finished or self._wants_to_stop
            )

    def _check_viewer_warnings(self) -> None:
        """From here to its end, the stock `setup` prints only which of its logs are off."""
        self._muting.enter_context(CONSOLE.capture())

    def setup_optimizers(self) -> Optimizers:
        """Start or resume the model, and build the optimizers. No other hook comes before the viewer shows it."""
        step = -1 if self._resumed is None else self._resumed.checkpoint["step"]
        if ranks.highest(step, self.device) != -ranks.highest(-step, self.device):
            raise UserError("The machines would start from different steps. Give each the same checkpoint, or none.")
        if self._resumed is None:
            self.pipeline.start()
            self._share_model()
        groups = {name: dict(group) for name, group in self.config.optimizers.items()}
        for group in groups.values():
            if isinstance(group["scheduler"], CosineScheduleConfig):
                group["scheduler"] = replace(
                    group["scheduler"], planned_steps=self.plan.steps, restart_step=self.plan.restart_step
                )
        optimizers = FastOptimizers(groups, self.pipeline.get_param_groups())
        if self.config.log_gradients:
            optimizers.before_step.append(self._measure_gradients)
        if self._resumed is not None:
            self._restore(self._resumed.checkpoint, self._resumed.source, optimizers)
            self._resumed = None
        self._run.claim_folder()  # only now, so that a command that is refused leaves no folder
        self.config.timestamp = self._run.config.timestamp
        self.base_dir, self.checkpoint_dir = self.config.get_base_dir(), self.config.get_checkpoint_dir()
        return optimizers

    def _share_model(self) -> None:
        if ranks.is_shared():
            model = self.pipeline.model
            model.load_state_dict(ranks.agreed(lambda: _mapped(model.state_dict(), torch.Tensor.cpu)))

    def _load_checkpoint(self) -> None:
        """Done in `setup_optimizers`, before the viewer's thread can render a half-loaded model."""

    def _restore(self, checkpoint: dict[str, Any], source: Path, optimizers: Optimizers) -> None:
        self.pipeline.load_pipeline(checkpoint["pipeline"], checkpoint["step"])
        self._start_step = self._steps_done = checkpoint["step"] + 1
        if self.finished:
            say(f"The run has already finished its {self._steps_done} steps, so there is nothing left to train.")
            command = "ns-train", self.config.method_name, "--load-dir", source, "--max-num-iterations"
            say(f"To train on: {shlex.join(map(str, command))} {2 * self._steps_done}")
            return
        is_restart = self._steps_done == self.plan.restart_step
        if is_restart and self._steps_done == checkpoint["settings"]["max_num_iterations"]:
            return  # a finished run keeps only its model
        require_entries(checkpoint, "optimizers", "schedulers", "datamanager")
        require_entries(checkpoint["optimizers"], *optimizers.optimizers)
        optimizers.load_optimizers(checkpoint["optimizers"])
        if is_restart:
            for name, scheduler in optimizers.schedulers.items():
                optimizers.optimizers[name].param_groups[0]["lr"] = scheduler.get_last_lr()[0]
        elif self.config.load_scheduler:
            optimizers.load_schedulers(checkpoint["schedulers"])
        self.pipeline.datamanager.load_training_state(checkpoint["datamanager"])

    def train(self) -> None:
        try:
            with self._run, self._stop_request.listening():
                if self.training_state == "paused" and self._steps_done:  # the viewer's commands name the new folder
                    self.save_checkpoint(self._steps_done - 1)
                super().train()
        except Exception:
            if self._run.last_checkpoint is not None:
                say(f"The last good checkpoint is {self._run.last_checkpoint}")
            raise
        finally:
            self._progress.close()
            if self.viewer is not None:
                self.viewer.close()

    def train_iteration(self, step: int) -> TRAIN_INTERATION_OUTPUT:
        with torch.autograd.set_multithreading_enabled(False):  # handing a GPU's backward pass to a thread takes time
            loss, loss_dict, metrics_dict = super().train_iteration(step)
        # The stock loop holds these through the next step. A graph kept alive so would remember the old shape of
        # a parameter that is resized in place.
        loss = loss.detach()
        loss_dict, metrics_dict = (_mapped(values, torch.Tensor.detach) for values in (loss_dict, metrics_dict))
        self._loss_sum += loss
        if not ranks.rank():
            self._progress.update(step + 1, metrics_dict.get("psnr"))
        return loss, loss_dict, metrics_dict | self._gradient_norms

    def _measure_gradients(self) -> None:
        """The stock loop does so after the step, which has cleared the gradients that kernels write."""
        scale, parameters = self.grad_scaler.get_scale(), self.pipeline.model.named_parameters()
        norms = {f"Gradients/{name}": each.grad.norm() / scale for name, each in parameters if each.grad is not None}
        self._gradient_norms = norms | {"Gradients/Total": sum(norms.values())}

    def _update_viewer_state(self, step: int) -> None:
        super()._update_viewer_state(step)  # the legacy viewer
        if self.viewer is not None:
            self.viewer.between_steps(step + 1)

    def eval_iteration(self, step: int) -> None:
        super().eval_iteration(step)
        if self._curve is not None:
            self._curve.after_step(step)

    def _seed_step(self, step: int) -> None:
        """Make a step's random numbers independent of where the run was started."""
        seed = zlib.crc32(f"{self.config.machine.seed} {ranks.rank()} {step}".encode())
        torch.default_generator.manual_seed(seed)  # torch.manual_seed also queues a call for every absent device
        if self.device != "cpu":
            torch.cuda.manual_seed(seed)

    def _complete_step(self, step: int) -> None:
        self._steps_done = step + 1
        is_sound = False
        try:
            if step % STEPS_PER_LOSS_CHECK == 0:
                self._check_loss()
            if time.monotonic() >= self._next_save_time:
                self.save_checkpoint(step)
            is_sound = True
        finally:  # an error on one rank must not leave the others waiting for its next step
            self._stop_agreed = bool(ranks.highest(self._wants_to_stop or not is_sound, self.device))

    def _check_loss(self) -> None:
        if not self._loss_sum.isfinite():
            raise UserError(f"The loss turned NaN or infinite by step {self._steps_done}. {DIVERGENCE_ADVICE}")

    def save_checkpoint(self, step: int) -> None:
        """Save the state after `step`, unless it is unhealthy or saved already."""
        if ranks.rank() or self._run.last_step == step:
            return
        self._check_loss()
        with self.train_lock:  # it runs kernels, and so may the viewer
            self.pipeline.check_health()
        self._next_save_time = math.inf
        if not self.saves:
            return
        state = {"pipeline": self.pipeline.checkpoint_state(self.finished)}
        if not self.finished:
            state["optimizers"] = {name: part.state_dict() for name, part in self.optimizers.optimizers.items()}
            state["schedulers"] = {name: part.state_dict() for name, part in self.optimizers.schedulers.items()}
            state["datamanager"] = self.pipeline.datamanager.training_state()
        self._run.save(step, state)
        self._next_save_time = time.monotonic() + self.config.seconds_per_save

    def _after_train(self) -> None:
        self._progress.close()
        if ranks.rank():
            return
        if self._steps_done:
            self.step = self._steps_done - 1  # the stock loop has counted one further before it stops
            self.save_checkpoint(self.step)
            self._run.keep_checkpoints(1)
        if self.finished:
            if self.device != "cpu":
                say(f"PyTorch took at most {torch.cuda.max_memory_reserved() / 1e9:.1f} GB of GPU memory")
            writer.write_out_storage()
            with self.train_lock:
                for callback in self.callbacks:
                    callback.run_callback_at_location(self.step, TrainingCallbackLocation.AFTER_TRAIN)
                if self.reports_end:
                    steps = self._steps_done
                    report_end(self.pipeline, self.base_dir / "config.yml", steps, steps > self._start_step)
            if not self.config.viewer.quit_on_train_completion:
                self._train_complete_viewer()
            return
        if self._steps_done:
            command = shlex.join(["ns-train", str(self.config.method_name), "--load-dir", str(self.base_dir)])
            if ranks.is_shared():
                command += " and the same --machine.* flags"
            say(f"Stopped and saved after {self._steps_done} steps. Go on with: {command}")
        if self._stop_request.signal_number is not None and not ranks.is_shared():  # the others wait at a barrier
            raise SystemExit(128 + self._stop_request.signal_number)

    def _train_complete_viewer(self) -> None:
        """Keep the viewer open as the stock trainer does, but end without a traceback."""
        if (self.viewer or self.viewer_state) is None or ranks.is_shared():  # the other ranks wait for this one to end
            return
        if self.viewer is not None:
            self.viewer.status.show("finished", self._progress.report(self._steps_done))
        say("The viewer stays open. Press Ctrl-C to quit.")
        while not self._asked_to_stop:
            time.sleep(0.05)


def _mapped(values: dict[str, Any], change: Callable[[torch.Tensor], torch.Tensor]) -> dict[str, Any]:
    return {name: change(value) if isinstance(value, torch.Tensor) else value for name, value in values.items()}
