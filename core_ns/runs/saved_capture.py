"""What a checkpoint keeps of its capture, so that the capture is never read or placed a second time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray
from PIL import Image

from core_ns.capture.files import FileFinder
from core_ns.capture.images import read_size, spread_evenly
from core_ns.data.dataset import CaptureDataset
from core_ns.dataparser import FROM_BARE_INPUT
from core_ns.errors import UserError
from core_ns.runs.checkpoint import require_entries
from core_ns.runs.command import running_command
from core_ns.runs.plain import image_names, pack_outputs, unpack_outputs
from core_ns.runs.thumbnails import PHOTO_SIDE, ImageFiles, encode_mask, encode_thumbnail, look_alike, thumbnail_of

DATA_VARIABLE = "FASTFIELDS_DATA"
"""Stands in for --data in those of nerfstudio's commands that have no such flag."""
_COMPARED_PHOTOS = 3
"""Of each split."""


class SavedCapture:
    """The cameras, names and frame of every split, with thumbnails of the training views. It acts as a dataparser.

    Args:
        state: The entry `capture` of a checkpoint.
        places: Where the capture may be now, the likeliest first.
        folder_of: Gives the folder that holds the files of the capture at a place, from the photos' names and
            whether they came from a video or bare photos.
    """

    def __init__(
        self,
        state: dict[str, Any],
        places: Sequence[Path] = (),
        folder_of: Callable[[Path, set[str], bool], Path] = lambda place, names, was_bare: place,
    ) -> None:
        require_entries(state, "folder", "splits", "thumbnails", "masks", "samples")
        self.state, self._places, self._folder_of = state, list(places), folder_of
        self._thumbnails, self._masks = ImageFiles(**state["thumbnails"]), ImageFiles(**state["masks"])
        self._outputs: dict[str, DataparserOutputs] = {}
        self._checked_splits = {"train"}
        self.place: Path | None = None
        """Where `find_photos` found the capture."""

    @classmethod
    def of(cls, datasets: Mapping[str, CaptureDataset], folder: Path, in_memory: bool) -> SavedCapture:
        """From the datasets of "train", "val" and "test". `in_memory` says that the training photos are decoded."""
        training = datasets["train"]
        photos = training if in_memory else _reduced(training._dataparser_outputs)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            views = range(len(training))
            thumbnails = list(pool.map(lambda view: encode_thumbnail(_thumbnail(photos, view)), views))
            masks = [encode_mask(mask) for mask in map(training.get_numpy_mask, views) if mask is not None]
        splits = {}
        for name, dataset in datasets.items():
            outputs = dataset._dataparser_outputs
            splits[name] = pack_outputs(replace(outputs, metadata={**outputs.metadata, **dataset.findings()}), folder)
        files = {"thumbnails": vars(ImageFiles.of(thumbnails)), "masks": vars(ImageFiles.of(masks))}
        samples = {name: _sample(dataset) for name, dataset in datasets.items()}
        return cls({"folder": str(folder), "splits": splits, "samples": samples, **files})

    @property
    def folder(self) -> Path:
        """Where the files were last seen."""
        return Path(self.state["folder"])

    def get_dataparser_outputs(self, split: str = "train") -> DataparserOutputs:
        """Opens no file. Until `find_photos` is called, the paths say where the files were."""
        if split not in self._outputs:
            self._outputs[split] = unpack_outputs(self.state["splits"][split], self.folder.joinpath)
        return self._outputs[split]

    def thumbnail(self, view: int) -> NDArray[np.uint8]:
        """A training photo [h, w, 3], on white."""
        return np.array(self._thumbnails[view])

    def mask(self, view: int, size: tuple[int, int]) -> NDArray[np.bool_] | None:
        """A training view's coarse mask at a width and height, or None if the capture has no masks."""
        return np.array(self._masks[view].resize(size, Image.Resampling.NEAREST)) if len(self._masks) else None

    def find_photos(self, split: str = "train") -> None:
        """Points the outputs at the first place that has the training photos, and checks those of `split` there."""
        faults = []
        for place in self._places if self.place is None else ():
            try:
                self._move_to(place)
                break
            except UserError as fault:
                faults.append(str(fault))
        if faults and self.place is None:
            raise photos_needed(faults[0])
        if split not in self._checked_splits:
            try:
                self._check(split, self.get_dataparser_outputs(split), self.folder)
            except UserError as fault:
                raise photos_needed(str(fault)) from None
            self._checked_splits.add(split)

    def _check(self, split: str, outputs: DataparserOutputs, place: Path) -> None:
        paths, sample = outputs.image_filenames, self.state["samples"][split]
        if missing := [path for path in paths if not path.is_file()]:
            kind = "training" if split == "train" else "held-out"
            raise UserError(f"{place} lacks {len(missing)} of the {len(paths)} {kind} photos, such as {missing[0]}.")
        photos, thumbnails, others = _reduced(outputs), ImageFiles(**sample["thumbnails"]), []
        for index, (view, needed) in enumerate(zip(sample["views"], sample["sides"], strict=True)):
            if (side := max(read_size(paths[view]))) < needed - 1:
                raise UserError(f"{paths[view]} has been reduced to {side} pixels, and the run uses {needed}.")
            if not look_alike(_thumbnail(photos, view), np.array(thumbnails[index])):
                others.append(paths[view])
        if 2 * len(others) > len(thumbnails):  # one bad photo may have been replaced
            raise UserError(f"{others[0]} is not the photo that the run had, so that is another capture.")

    def _move_to(self, place: Path) -> None:
        splits = self.state["splits"]
        names = {name for state in splits.values() for name in image_names(state)}
        folder = self._folder_of(place, names, bool(splits["train"]["metadata"].get(FROM_BARE_INPUT)))
        finder = FileFinder(folder)

        def locate(name: str) -> Path:
            return finder.find(name) or folder / name

        found = {split: unpack_outputs(state, locate) for split, state in splits.items()}
        self._check("train", found["train"], place)
        for split, outputs in found.items():  # in place, for the datasets that hold them
            vars(self._outputs.setdefault(split, outputs)).update(vars(outputs))
        self.state, self.place = self.state | {"folder": str(folder)}, place


def photos_needed(cause: str) -> UserError:
    command = running_command()
    has_flag = command is None or hasattr(command, "data")
    remedy = "with --data" if has_flag else f"by putting {DATA_VARIABLE}=PATH before the command"
    return UserError(f"This needs the run's photos, but {cause} Name the capture's place {remedy}.")


def _sample(dataset: CaptureDataset) -> dict[str, Any]:
    """A few views by which to know the photos again: their thumbnails, and the longer side that each must have."""
    outputs, cameras = dataset._dataparser_outputs, dataset.cameras
    views, photos = spread_evenly(range(len(dataset)), _COMPARED_PHOTOS), _reduced(outputs)
    used = torch.maximum(cameras.width, cameras.height)
    return {
        "views": views,
        "sides": [min(int(used[view]), max(read_size(outputs.image_filenames[view]))) for view in views],
        "thumbnails": vars(ImageFiles.of([encode_thumbnail(_thumbnail(photos, view)) for view in views])),
    }


def _thumbnail(photos: CaptureDataset, view: int) -> NDArray[np.uint8]:
    pixels = photos.get_numpy_image(view)
    return thumbnail_of(pixels[..., :3] if photos.metadata.get("backdrop") else pixels)  # it has its own backdrop


def _reduced(outputs: DataparserOutputs) -> CaptureDataset:
    """JPEG decodes much faster at a small size."""
    longest = int(torch.maximum(outputs.cameras.width, outputs.cameras.height).min())
    return CaptureDataset(outputs, downscale_factor=max(longest / (2 * PHOTO_SIDE), 1))
