"""Joins the capture to the model: places the field, grows it, and sizes the batches."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation
from nerfstudio.engine.trainer import TrainerConfig
from torch import Tensor

from core_ns.datamanager import FastDataManager
from core_ns.export.splats.cloud import Splats
from core_ns.pipeline import FastPipeline
from core_ns.space.crop import Crop
from core_ns.system.console import say
from core_ns.system.memory import require_memory
from core_ns.training import ranks
from core_ns.training.optimizers import FastOptimizers
from core_ns.viewing.next_commands import TURNTABLE, ExportCommand
from core_ns.viewing.subject_switch import ModelSource
from tensorf_ns.config import TensoRFPipelineConfig
from tensorf_ns.export.cropping import cropped, follow_subject
from tensorf_ns.field.placement import space_for
from tensorf_ns.model import TensoRFModel
from tensorf_ns.optimizer import PenalisedFactors, TableAdam
from tensorf_ns.sizes import rays_per_chunk, samples_per_batch
from tensorf_ns.training.growth import Growth, first_resolution, require_matter
from tensorf_ns.training.shrinking import content_bounds

# How many samples a step shades, estimated without waiting for the device: so many a ray, and a share of those marched.
# Many rays of a cut-out meet nothing.
_SHADED_PER_PHOTO_RAY, _SHADED_PER_CUT_OUT_RAY, _MARCHED_PER_SHADED = 2, 1.4, 6
_LEAST_RAYS = 256
_BYTES_PER_VALUE = 20  # the float32 value, its gradient and moments, and the copies made by a resize or a save
_SPLATS = ExportCommand(
    "Gaussian splats",
    "For splat viewers and editors, as a PLY or SPZ file.",
    "ns-tensorf splats",
    "splats.ply",
    takes_crop=True,
)


class TensoRFPipeline(FastPipeline):
    config: TensoRFPipelineConfig
    datamanager: FastDataManager
    model: TensoRFModel

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config = self.config.model  # only now is it known whether the kernels compile
        config.eval_num_rays_per_chunk = config.eval_num_rays_per_chunk or rays_per_chunk(self.device)

    @cached_property
    def _samples_per_batch(self) -> int:
        return self.config.samples_per_batch or samples_per_batch(self.device)

    def start(self) -> None:
        model, config = self.model, self.config.model
        self.datamanager.train_batches()
        layout = self.datamanager.choose_layout()
        say(layout.describe())
        dataset = self.datamanager.train_dataset
        space = space_for(layout, dataset.cameras, has_backdrop=not (dataset.is_cut_out and layout.kind == "box"))
        recipe = config.recipe(space.has_backdrop)
        final = model.field.density.layout_of(space.grid_size(recipe.resolution))
        require_memory(
            final.texels * (config.density_rank + config.appearance_rank) * _BYTES_PER_VALUE,
            f"A grid of {' x '.join(map(str, final.size))}",
            "Lower --pipeline.model.resolution, or the ranks.",
            self.device,
        )
        model.field.start(space, first_resolution(config, recipe.resolution), recipe.step_size)
        if layout.kind == "contract":
            from tensorf_ns.training.seeding import seed_density  # slow to import, and needed only to start a run

            seed_density(model.field, self.datamanager.train_dataparser_outputs)
        model.field.defers_shading = config.defers_shading_for(model.num_train_data, space.has_backdrop)
        model.sampler.check(model.field, self.device)
        if (colour := self.datamanager.train_dataparser_outputs.alpha_color) is not None:
            model.background.copy_(colour)

    def growth_delay(self) -> float:
        """The part of the run that passes before the grid begins to grow and shrink."""
        return 0.0

    def get_training_callbacks(self, attributes: TrainingCallbackAttributes) -> list[TrainingCallback]:
        assert attributes.trainer is not None and isinstance(attributes.optimizers, FastOptimizers)
        plan = cast(Any, attributes.trainer).plan
        growth = Growth(self.config.model, self.model.recipe.resolution, plan.first_steps, self.growth_delay())
        self._attach(cast(TableAdam, attributes.optimizers.optimizers["factors"]), attributes.trainer.config)
        before = TrainingCallbackLocation.BEFORE_TRAIN_ITERATION

        def prepare(step: int) -> None:
            self.model.progress = plan.progress(step)
            field = self.model.field
            growth.before_step(field, step, lambda: content_bounds(field, lambda: self.datamanager.next_train(step)))

        return [*super().get_training_callbacks(attributes), TrainingCallback([before], prepare)]

    def _attach(self, optimizer: TableAdam, trainer: TrainerConfig) -> None:
        field, recipe = self.model.field, self.model.recipe
        grids = [
            PenalisedFactors(field.density, self.config.model.l1_weight, recipe.density_tv_weight),
            PenalisedFactors(field.appearance, 0.0, recipe.appearance_tv_weight),
        ]
        is_read = trainer.log_gradients or trainer.optimizers["factors"]["optimizer"].max_norm is not None
        optimizer.attach(grids, recipe.momentum, keeps_gradient=is_read or ranks.is_shared())

    def resolved_settings(self) -> dict[str, Any]:
        config = self.config.model
        values = vars(self.model.recipe) | {"view_octaves": config.view_octaves_for(self.model.num_train_data)}
        values["deferred_shading"] = self.model.field.defers_shading
        return super().resolved_settings() | {f"pipeline.model.{name}": value for name, value in values.items()}

    def export_commands(self) -> list[ExportCommand]:
        about = "A light mesh with a texture as a GLB or OBJ file, or a dense one with vertex colours as a PLY file."
        page = "One HTML file on which anyone can orbit the scene, with no server."
        packed = "The whole scene in a few megabytes, safe to send. ns-tensorf view opens it."
        return [
            ExportCommand("Mesh", about, "ns-tensorf mesh", "mesh.glb", takes_crop=True),
            _SPLATS,
            ExportCommand("Web page", page, "ns-tensorf export", "web", takes_crop=True),
            TURNTABLE,
            ExportCommand("Packed file", packed, "ns-tensorf pack", "scene.ffscene", takes_crop=True),
            *super().export_commands(),
        ]

    def splats(self, crop: Crop) -> Splats:
        """What `ns-export gaussian-splat` writes."""
        from tensorf_ns.export.splats.make import make_splats

        return make_splats(cropped(self.scene(), crop))

    def subject_isolator(self) -> Callable[[], ModelSource]:
        return lambda: follow_subject(self.scene())

    def check_health(self) -> None:
        super().check_health()
        require_matter(self.model.field, self.model.field.occupied_cells())

    def finished_model_state(self) -> dict[str, Any]:
        """With half-precision factors, and without the occupancy, which follows from them."""
        state = self.model.state_dict()
        for name in ("field.density.table", "field.appearance.table"):
            state[name] = state[name].clamp(-6e4, 6e4).half()
        return state | {"field.clearances": self.model.field.distance_grid.new_empty(0)}

    def get_train_loss_dict(self, step: int) -> tuple[dict[str, Any], dict[str, Tensor], dict[str, Tensor]]:
        rays, batch = self.datamanager.next_train(step)
        outputs = self.model(rays)
        metrics: dict[str, Any] = self.model.get_metrics_dict(outputs, batch)
        sampler = self.datamanager.train_batches().sampler
        sampler.report(batch["tiles"], outputs["squared_errors"])

        target, marched = self._samples_per_batch, len(outputs["prediction"].weights)
        per_ray = _SHADED_PER_PHOTO_RAY if self.model.field.space.has_backdrop else _SHADED_PER_CUT_OUT_RAY
        load = (per_ray * len(rays) + marched / _MARCHED_PER_SHADED) / target
        sampler.num_rays_per_batch = max(round(sampler.num_rays_per_batch / max(load, 0.8)), _LEAST_RAYS)
        metrics["samples_per_ray"] = marched / len(rays)
        return outputs, self.model.get_loss_dict(outputs, batch, metrics), metrics
