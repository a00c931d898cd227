"""Reads LLFF's `poses_bounds.npy`: one row for each image, in the order of their names."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from core_ns.cameras.poses import Array
from core_ns.capture.files import COMMON_SUFFIXES, FileFinder, list_images, natural_key, reading
from core_ns.capture.readers.maker import ViewMaker
from core_ns.capture.views import Capture, View, describing
from core_ns.errors import UserError

POSES_NAME = "poses_bounds.npy"


def read_llff(path: Path, mend: bool) -> Capture:
    """Reads the poses file at `path`, with the largest complete set of images beside it."""
    with reading(path, "LLFF poses"):
        rows = np.asarray(np.load(path), dtype=np.float64)
    if rows.ndim != 2 or rows.shape[1] != 17:
        raise UserError(f"{path} has shape {rows.shape}, but LLFF poses have 17 numbers for each image.")

    finder, maker = FileFinder(path.parent, mend), ViewMaker(path, mend)
    images = _find_images(path, finder, len(rows))
    capture = Capture(path, "LLFF", _make_views(maker, finder, images, rows), [], notes=maker.notes)
    # LLFF sorts 10.jpg before 2.jpg. That is right if it saw these names, and wrong if they were given later.
    if mend and (by_number := sorted(images, key=natural_key)) != images:
        return replace(capture, other_pairing=_make_views(maker, finder, by_number, rows))
    return capture


def _make_views(maker: ViewMaker, finder: FileFinder, images: list[Path], rows: Array) -> list[View]:
    views = []
    for image, row in zip(images, rows, strict=True):
        down, right, backward, position, (height, width, focal_length) = row[:15].reshape(3, 5).T
        near, far = row[15:]
        with describing(image, maker.source):
            if maker.mend and not np.isfinite(row).all():
                position = np.full(3, np.nan)  # The maker leaves such a view out.
            elif not 0 < near <= far < np.inf:
                raise ValueError(f"its depth bounds are {near:g} to {far:g}")
        pose, keys = (
            np.column_stack([right, -down, backward, position]),
            {"w": width, "h": height, "fl_x": focal_length},
        )
        views.append(maker.make_beside(finder, image.name, image, pose, keys, bounds=(near, far)))
    return views


def _find_images(path: Path, finder: FileFinder, count: int) -> list[Path]:
    # A phone's originals may lie beside the copies that were posed.
    listings = [
        images
        for folder in finder.folders(path.parent, "images")
        for suffixes in (COMMON_SUFFIXES, finder.suffixes)
        if (images := list_images(folder, suffixes))
    ]
    if not listings:
        raise UserError(f"{path} has no images beside it, in images/ or in a reduced copy such as images_4/.")
    for images in listings:
        if len(images) == count:
            return images
    raise UserError(
        f"{path} has {count} poses, but {listings[0][0].parent} has {len(listings[0])} images. "
        "Poses are matched to images by order, so the numbers must agree."
    )
