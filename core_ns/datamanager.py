"""nerfstudio's datamanager, with images kept as bytes and quick batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
import tyro
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.configs.dataparser_configs import AnnotatedDataParserUnion
from nerfstudio.data.datamanagers.base_datamanager import DataManager, VanillaDataManager, VanillaDataManagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.pixel_samplers import PixelSamplerConfig
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader, RandIndicesEvalDataloader

from core_ns.capture.files import reduction_of
from core_ns.data.batches import Batches
from core_ns.data.dataset import check_dataset, check_views
from core_ns.data.stored import StoredDataset
from core_ns.dataparser import CaptureDataParserConfig, photo_folder
from core_ns.errors import UserError
from core_ns.runs.checkpoint import require_entries
from core_ns.runs.ranges import within
from core_ns.space.layout import SceneLayout
from core_ns.system.console import say

if TYPE_CHECKING:
    from core_ns.data.background import Background
    from core_ns.runs.saved_capture import SavedCapture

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
    """box suits an object, contract an unbounded scene, and forward photos that face one way. auto chooses."""
    scene_scale: float = 1.0
    """Enlarges the region that the model covers in detail. Raise it if the subject is cut off."""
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

    saved_capture = None
    """What stands in for the dataparser of a saved run. It is no setting, so it has no annotation."""
    refines_cameras = False
    """Set by a pipeline that repairs rough cameras, so that they are not refused."""


class FastDataManager(VanillaDataManager):
    """Decodes images only when batches are first needed, so evaluation and rendering start quickly."""

    config: FastDataManagerConfig
    train_dataset: StoredDataset
    eval_dataset: StoredDataset

    def __init__(
        self,
        config: FastDataManagerConfig,
        device: torch.device | str = "cpu",
        test_mode: Any = "val",
        world_size: int = 1,
        local_rank: int = 0,
    ) -> None:
        """nerfstudio's own always parses the capture, and compares the cameras one by one, at 1 ms each."""
        self.config, self.device, self.world_size, self.local_rank = config, device, world_size, local_rank
        self.test_mode = self.test_split = "val" if test_mode == "val" else "test"
        config.data = config.dataparser.data = Path(config.data or config.dataparser.data)
        self.dataparser: Any = config.saved_capture or config.dataparser.setup()
        self.dataparser.refines_cameras = config.refines_cameras
        self._background: Background | None = None
        self.train_dataparser_outputs = self._outputs("train")
        self.train_dataset, self.eval_dataset = self.create_train_dataset(), self.create_eval_dataset()
        self.exclude_batch_keys_from_device = self.train_dataset.exclude_batch_keys_from_device
        self._train_batches: Batches | None = None
        self._eval_batches: Batches | None = None
        self._saved: SavedCapture | None = self.train_dataset.saved
        DataManager.__init__(self)
        self.refine_rays: Callable[[RayBundle], None] | None = None
        """Corrects each training batch in place, for the trainer and the exporters alike."""
        self.draws_colours = True
        """Exporters want only the rays, for which no photo needs decoding."""

    def _outputs(self, split: str) -> DataparserOutputs:
        """Our dataparsers and a saved run say what the photos' background is. For a stock one it is found here."""
        outputs = self.dataparser.get_dataparser_outputs(split=split)
        if not outputs.cameras.shape:
            raise UserError(
                f"nerfstudio's {type(self.dataparser).__name__} dataparser garbles a split of one image. "
                "Leave the dataparser's name out of the command to use auto-data."
            )
        if split == "train" and self.config.saved_capture is None and "is_cut_out" not in outputs.metadata:
            from core_ns.data.background import find_background  # slow to import

            check_views(outputs.image_filenames, outputs.cameras)
            self._background = find_background(outputs)
            for line in self._background.describe():
                say(line)
        return self._background.applied_to(outputs) if self._background else outputs

    def _dataset(self, outputs: DataparserOutputs) -> StoredDataset:
        parser, factor = self.config.dataparser, self.config.downscale_factor
        # Where `ns-render dataset` puts its own factor. A stock parser's may have chosen reduced files already.
        asked = getattr(parser, "downscale_factor", None) or 0
        if isinstance(parser, CaptureDataParserConfig):
            factor = asked or factor
        elif (rest := asked / reduction_of(outputs.image_filenames[0].parent)) > 1:
            factor = rest
        dataset = StoredDataset(outputs, self.config.camera_res_scale_factor, factor)
        dataset.saved = self.dataparser if hasattr(self.dataparser, "find_photos") else None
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
        outputs = self._outputs(split)
        if not outputs.image_filenames:  # stock dataparsers hold nothing out of a small capture
            outputs = self.train_dataparser_outputs
            outputs = replace(outputs, metadata={**outputs.metadata, "held_out": False})
        dataset = self._dataset(outputs)
        dataset.split = split
        return dataset

    def dataset(self, split: str) -> StoredDataset:
        """The views of "train", "val" or "test"."""
        return self.train_dataset if split == "train" else self.held_out_dataset(split)

    def photo_folder(self) -> Path:
        """The folder from which the capture's files are named."""
        return self._saved.folder if self._saved else photo_folder(self.config.dataparser, self.config.dataparser.data)

    def save_capture(self) -> dict[str, Any]:
        """The entry `capture` of a checkpoint."""
        from core_ns.runs.saved_capture import SavedCapture  # slow to import

        if self._saved is None:
            datasets = {"train": self.train_dataset}
            for split in ("val", "test"):
                try:
                    datasets[split] = self.held_out_dataset(split)
                except (OSError, RuntimeError, UserError):  # a stock parser's capture may lack the split
                    datasets[split] = self.eval_dataset
            self._saved = SavedCapture.of(datasets, self.photo_folder(), self.train_dataset.store is not None)
        return self._saved.state

    def thumbnail(self, view: int) -> np.ndarray:
        """A training photo [h, w, 3], small and on white. Once the run has a checkpoint, no file is opened for it."""
        return (self._saved or self.train_dataset).thumbnail(view)

    def forget_photos(self) -> None:
        """Frees the photos after training, and keeps what a checkpoint would."""
        self.save_capture()
        self.train_dataset.saved, self.train_dataset.store, self._train_batches = self._saved, None, None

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
        return choose_layout(outputs, config.scene_space, config.scene_scale)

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
