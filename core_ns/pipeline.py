"""The pipeline that our methods build on.

ns-eval, ns-render, ns-viewer and ns-export use no trainer and hand the pipeline only its own part of a checkpoint,
so that part carries the format version and the capture, and is checked here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.pipelines.base_pipeline import VanillaPipeline
from torch import Tensor

from core_ns.cameras.rig import Rig
from core_ns.errors import UserError
from core_ns.export.adapter import adapt_command
from core_ns.kernels.launch import compile_kernels
from core_ns.runs.checkpoint import FORMAT_VERSION, check_version, require_entries
from core_ns.runs.scene import Scene
from core_ns.system.console import say
from core_ns.viewing.next_commands import POINT_CLOUD, TEXTURED_MESH, ExportCommand
from core_ns.viewing.ns_viewer import mend_ns_viewer
from core_ns.viewing.opening import OpeningView, choose_opening_view
from core_ns.viewing.spiral import mend_spiral
from core_ns.viewing.subject_switch import ModelSource
from core_ns.viewing.view_scores import Scores, averaged, score_views, write_view_scores

MODEL_PREFIX = "_model."
DIVERGENCE_ADVICE = (
    "The likely cause is a learning rate or a loss weight that is too high: "
    "start a new run with a lower --optimizers.*.optimizer.lr."
)


def require_finite(parameters: Iterable[Tensor]) -> None:
    if not all(parameter.detach().sum().isfinite() for parameter in parameters):
        raise UserError(f"The model's values turned NaN or infinite. {DIVERGENCE_ADVICE}")


class FastPipeline(VanillaPipeline):
    """A pipeline that loads strictly, and never passes training views off as held-out ones."""

    datamanager: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Told of other ranks, the stock pipeline would wrap the model in DDP. See `core_ns.training.ranks` instead.
        kwargs["world_size"] = 1
        mend_ns_viewer()
        mend_spiral()
        super().__init__(*args, **kwargs)
        self._view_scores: dict[str, list[Scores]] = {}
        compile_kernels(
            self.device, {"core_ns", *(each.__module__.partition(".")[0] for each in type(self.model).mro())}, say
        )
        adapt_command(self)

    def train(self, mode: bool = True) -> Self:
        """The stock loop asks before every step, and walking all modules would be a tenth of a step on a GPU."""
        return self if self.training == self.model.training == mode else super().train(mode)

    def start(self) -> None:
        """Prepares a new run from the capture. A resumed or finished one has all that in its checkpoint."""

    def training_cameras(self) -> Cameras:
        """The cameras from which the model has learnt to match the training photos."""
        return self.datamanager.train_dataset.cameras

    def as_scored(self, cameras: Cameras) -> Cameras:
        """A dataset's cameras [N] as the model draws them."""
        return cameras

    def opening_view(self) -> OpeningView:
        """Where the viewer starts."""
        rig = Rig.from_cameras(self.training_cameras().to("cpu"))
        return choose_opening_view(rig, self.model.scene_box.aabb.double().numpy(force=True))

    def export_commands(self) -> list[ExportCommand]:
        """What the viewer's Export tab offers. A run ends by naming the first."""
        return [POINT_CLOUD, TEXTURED_MESH]

    def subject_isolator(self) -> Callable[[], ModelSource] | None:
        """What the viewer's Subject Only calls, if the method can draw its subject alone."""
        return None

    def scene(self) -> Scene:
        """The model and the cameras as they are now."""
        datamanager, folder = self.datamanager, self.datamanager.photo_folder()
        held_out, cameras = datamanager.held_out_dataset("test"), self.training_cameras()
        is_held_out = held_out.metadata.get("held_out", True)

        def names(dataset: Any) -> list[str]:
            paths = dataset.image_filenames
            return [(path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix() for path in paths]

        return Scene(
            model=self.model,
            cameras=cameras,
            held_out_cameras=self.as_scored(held_out.cameras) if is_held_out else cameras,
            names=names(datamanager.train_dataset),
            held_out_names=names(held_out) if is_held_out else [],
            outputs=datamanager.train_dataparser_outputs,
            data=datamanager.config.data,
            views=datamanager.dataset,
        )

    def resolved_settings(self) -> dict[str, Any]:
        """What the settings of None stand for in this run, by names such as "pipeline.model.resolution".

        A saved run takes these, whatever a later release would choose.
        """
        return {}

    def check_health(self) -> None:
        """Stops the run rather than let a ruined model replace a good checkpoint."""
        require_finite(self.model.parameters())

    def finished_model_state(self) -> dict[str, Any]:
        """A model that will train no further may be stored more compactly."""
        return self.model.state_dict()

    def checkpoint_state(self, finished: bool) -> dict[str, Any]:
        """What `load_pipeline` takes."""
        model_state = self.finished_model_state() if finished else self.model.state_dict()
        return {
            "format_version": FORMAT_VERSION,
            "capture": self.datamanager.save_capture(),
            "resolved": self.resolved_settings(),
            **{MODEL_PREFIX + name: value for name, value in model_state.items()},
        }

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        """Load all of a checkpoint or none: the stock method silently accepts missing tensors."""
        check_version(loaded_state)
        require_entries(loaded_state, *(MODEL_PREFIX + name for name in self.model.state_dict()))
        model_state = {
            name.removeprefix(MODEL_PREFIX): value
            for name, value in loaded_state.items()
            if name.startswith(MODEL_PREFIX)
        }
        self.model.update_to_step(step)
        try:
            self.model.load_state_dict(model_state, strict=True)
        except RuntimeError as error:
            raise UserError(f"The checkpoint does not fit the model that the settings describe.\n{error}") from error

    @torch.no_grad()
    def get_eval_loss_dict(self, step: int) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        return super().get_eval_loss_dict(step)

    def get_average_image_metrics(
        self,
        data_loader: Any,
        image_prefix: str,
        step: int | None = None,
        output_path: Path | None = None,
        get_std: bool = False,
    ) -> dict[str, float]:
        rows = score_views(self.model, data_loader, image_prefix, output_path)
        self._view_scores[image_prefix.removeprefix("eval")] = rows
        return averaged(rows, get_std)

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        metrics = super().get_average_eval_image_metrics(step, output_path, get_std)
        write_view_scores(self.datamanager.eval_dataset.image_filenames, self._view_scores)
        if self.datamanager.eval_dataset.metadata.get("held_out", True):
            return metrics
        say("This run holds out no views. These scores are of training views, and their names begin with train_.")
        return {f"train_{name}": value for name, value in metrics.items()}
