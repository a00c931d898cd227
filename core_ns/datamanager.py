"""nerfstudio's datamanager, with images kept as bytes and quick batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.configs.dataparser_configs import AnnotatedDataParserUnion
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager, VanillaDataManagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.pixel_samplers import PixelSamplerConfig
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader, RandIndicesEvalDataloader
from numpy.typing import NDArray

from core_ns.cameras.rays import PixelRays
from core_ns.data.dataset import CaptureDataset, check_dataset
from core_ns.data.pixels import ErrorSampler, PixelStore
from core_ns.dataparser import CaptureDataParserConfig
from core_ns.errors import UserError
from core_ns.runs.checkpoint import require_entries
from core_ns.runs.ranges import within
from core_ns.space.layout import SceneLayout
from core_ns.system.memory import available_memory

VIEW_INDEX = "training_view"
"""In the metadata of a dataset's cameras: which training view each one is, or -1 if it is held out."""


@dataclass
class FastDataManagerConfig(VanillaDataManagerConfig):
    """The capture, and how pixels are drawn from it."""

    _target: type = field(default_factory=lambda: FastDataManager)  # not deferred: ns-render patches this class
    dataparser: AnnotatedDataParserUnion = field(default_factory=CaptureDataParserConfig)
    """Reads the capture."""
    downscale_factor: float | None = None
    """Divides each side of each image. By default, the smallest whole number that leaves 2.5 megapixels or less."""
    scene_space: Literal["auto", "box", "contract", "forward"] = "auto"
    """A bounded box, an unbounded scene contracted around its subject, or a forward-facing frustum."""
    scene_scale: float = 1.0
    """Enlarges the box, subject or frustum that was found."""
    train_num_rays_per_batch: int = within(1024, 1, 2**24)
    """Rays in the first batch. The method adapts the number from there."""
    images_on_gpu: bool = False
    """Keep the images on the GPU even if they take more than a quarter of its free memory."""

    # These stock settings would do nothing here, so they get no flags.
    train_num_images_to_sample_from: tyro.conf.Suppress[int] = -1
    train_num_times_to_repeat_images: tyro.conf.Suppress[int] = -1
    eval_num_images_to_sample_from: tyro.conf.Suppress[int] = -1
    eval_num_times_to_repeat_images: tyro.conf.Suppress[int] = -1
    masks_on_gpu: tyro.conf.Suppress[bool] = False
    patch_size: tyro.conf.Suppress[int] = 1
    pixel_sampler: tyro.conf.Suppress[PixelSamplerConfig] = field(default_factory=PixelSamplerConfig)


class StoredDataset(CaptureDataset):
    """A dataset that stops decoding files once its images are in memory."""

    store: PixelStore | None = None

    @property
    def image_filenames(self) -> list[Path]:
        """One for each camera, also where a lone held-out camera is listed twice."""
        return super().image_filenames * max(len(self.cameras) // len(self), 1)

    def get_numpy_image(self, image_idx: int) -> NDArray[np.uint8]:
        if self.store is None:
            return super().get_numpy_image(image_idx)
        return self.store.image(image_idx).cpu().numpy()


class Batches:
    """Draws batches of rays from one dataset."""

    def __init__(
        self,
        dataset: StoredDataset,
        rays: int,
        device: torch.device | str,
        force_device: bool,
        with_colours: bool = True,
    ) -> None:
        self._device = device
        sizes = torch.cat([dataset.cameras.height, dataset.cameras.width], 1)
        if with_colours:
            self._images = dataset.store = PixelStore(sizes, 3 + dataset.has_alpha, dataset.get_numpy_image)
        else:
            self._images = PixelStore(sizes, 0, lambda index: np.empty((*sizes[index].tolist(), 0)))
        masks = None
        if dataset.has_masks:
            masks = PixelStore(sizes, 1, lambda index: np.atleast_3d(np.asarray(dataset.get_numpy_mask(index))))
        if force_device or self._images.num_bytes < available_memory(device) / 4:
            for store in filter(None, (self._images, masks)):
                store.move_to(device)
        self.sampler = ErrorSampler(self._images.sizes, masks, rays)
        if self.sampler.is_empty:
            raise UserError(f"The masks of the images in {dataset.image_filenames[0].parent} hide every pixel.")
        self._make_rays = PixelRays(dataset.cameras.to(device))

    def draw(self) -> tuple[RayBundle, dict[str, Any]]:
        """Rays, with their `indices` (image, row, column), `image` (RGB or RGBA), `tiles` and `probabilities`.

        The rays' metadata holds the indices too, from which a camera optimizer makes them anew.
        """
        pixels, tiles, probabilities = self.sampler.draw()
        colours = self._images[pixels].to(self._device) / 255
        pixels = pixels.to(self._device)
        rays = self._make_rays(pixels)
        rays.metadata["indices"] = pixels
        return rays, {
            "indices": pixels,
            "image": colours,
            "tiles": tiles,
            "probabilities": probabilities.to(self._device),
        }


class FastDataManager(VanillaDataManager):
    """Decodes images only when batches are first needed, so evaluation and rendering start quickly."""

    config: FastDataManagerConfig
    train_dataset: StoredDataset
    eval_dataset: StoredDataset

    def __init__(self, config: FastDataManagerConfig, test_mode: Any = "val", **kwargs: Any) -> None:
        self._train_batches: Batches | None = None
        self._eval_batches: Batches | None = None
        # For "inference" nerfstudio makes its parsers forget their reduction, which gives cameras of another size.
        super().__init__(config, test_mode="test" if test_mode == "inference" else test_mode, **kwargs)
        self.refine_rays: Callable[[RayBundle], None] | None = None
        """Corrects each training batch in place, for the trainer and the exporters alike."""
        self.draws_colours = True
        """Exporters want only the rays, for which no photo needs decoding."""

    def _dataset(self, outputs: DataparserOutputs) -> StoredDataset:
        if not outputs.cameras.shape:
            raise UserError(
                f"nerfstudio's {type(self.dataparser).__name__} dataparser garbles a split of one image. "
                "Leave the dataparser's name out of the command to use auto-data."
            )
        parser, factor = self.config.dataparser, self.config.downscale_factor
        if isinstance(parser, CaptureDataParserConfig):  # stock parsers act on their own factor
            factor = parser.downscale_factor or factor
        dataset = StoredDataset(outputs, self.config.camera_res_scale_factor, factor)
        training = {path: index for index, path in enumerate(self.train_dataparser_outputs.image_filenames)}
        indices = torch.tensor([[training.get(path, -1)] for path in outputs.image_filenames])
        dataset.cameras.metadata = {**(dataset.cameras.metadata or {}), VIEW_INDEX: indices}
        return dataset

    def create_train_dataset(self) -> StoredDataset:
        return self._dataset(self.train_dataparser_outputs)

    def create_eval_dataset(self) -> StoredDataset:
        return self.held_out_dataset(self.test_split)

    def held_out_dataset(self, split: str) -> StoredDataset:
        """The views of "val" or "test"."""
        outputs = self.dataparser.get_dataparser_outputs(split=split)
        if not outputs.image_filenames:  # stock dataparsers hold nothing out of a small capture
            outputs = self.train_dataparser_outputs
            outputs = replace(outputs, metadata={**outputs.metadata, "held_out": False})
        return self._dataset(outputs)

    def setup_train(self) -> None:
        """Nothing yet: see `train_batches`."""

    def setup_eval(self) -> None:
        self.fixed_indices_eval_dataloader = FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)
        self.eval_dataloader = RandIndicesEvalDataloader(self.eval_dataset, device=self.device)
        if self.test_mode == "test" and len(self.eval_dataset) == 1:
            # `ns-render interpolate` crashes on one camera. The loaders above have their own, so scores do not change.
            self.eval_dataset.cameras = self.eval_dataset.cameras[torch.tensor([0, 0])]

    def train_batches(self) -> Batches:
        """Loads the training images on the first call."""
        if self._train_batches is None:
            if self.draws_colours:
                check_dataset(self.train_dataset)
            rays = self.config.train_num_rays_per_batch
            self._train_batches = Batches(
                self.train_dataset, rays, self.device, self.config.images_on_gpu, self.draws_colours
            )
        return self._train_batches

    @property
    def train_pixel_sampler(self) -> Any:  # type: ignore[override]
        """Where nerfstudio's exporters set the size of a batch."""
        return _BatchSize(self)

    def choose_layout(self) -> SceneLayout:
        from core_ns.space.choose_layout import choose_layout  # slow to import, and needed only to start a run

        outputs, config = self.train_dataparser_outputs, self.config
        return choose_layout(outputs, self.train_dataset.is_cut_out, config.scene_space, config.scene_scale)

    def next_train(self, step: int) -> tuple[RayBundle, dict[str, Any]]:
        self.train_count += 1
        rays, batch = self.train_batches().draw()
        if self.refine_rays is not None:
            self.refine_rays(rays)
        if not self.draws_colours:
            # Rays through a pixel's centre would give one point again and again, and Open3D drops all such points.
            offsets = (torch.rand_like(rays.directions) - 0.5) * rays.pixel_area.sqrt()
            rays.directions = torch.nn.functional.normalize(rays.directions + offsets, dim=1)
        return rays, batch

    def next_eval(self, step: int) -> tuple[RayBundle, dict[str, Any]]:
        self.eval_count += 1
        if self._eval_batches is None:
            self._eval_batches = Batches(self.eval_dataset, self.config.eval_num_rays_per_batch, self.device, False)
        return self._eval_batches.draw()

    def training_state(self) -> dict[str, Any]:
        """Empty for a method that draws no batches."""
        return {} if self._train_batches is None else self._train_batches.sampler.state()

    def load_training_state(self, state: dict[str, Any]) -> None:
        if state:
            sampler = self.train_batches().sampler
            require_entries(state, *sampler.state())
            sampler.load_state(state)


class _BatchSize:
    """The viewer reads every attribute of the datamanager, so this one must not load the images until it is used."""

    def __init__(self, datamanager: FastDataManager) -> None:
        self._datamanager = datamanager

    @property
    def num_rays_per_batch(self) -> int:
        return self._datamanager.train_batches().sampler.num_rays_per_batch

    @num_rays_per_batch.setter
    def num_rays_per_batch(self, count: int) -> None:
        self._datamanager.train_batches().sampler.num_rays_per_batch = count
