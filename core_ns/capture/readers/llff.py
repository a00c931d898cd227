"""Reads LLFF's `poses_bounds.npy`: one row for each image, in the order of their names."""

from pathlib import Path

import numpy as np

from core_ns.capture.files import FileFinder, list_images, reading
from core_ns.capture.images import read_size
from core_ns.capture.views import Capture, describing, make_view
from core_ns.errors import UserError

POSES_NAME = "poses_bounds.npy"


def read_llff(path: Path) -> Capture:
    """Reads the poses file at `path`, with the largest complete set of images beside it."""
    with reading(path, "LLFF poses"):
        rows = np.asarray(np.load(path), dtype=np.float64)
    if rows.ndim != 2 or rows.shape[1] != 17:
        raise UserError(f"{path} has shape {rows.shape}, but LLFF poses have 17 numbers for each image.")

    finder = FileFinder(path.parent)
    views = []
    for image, row in zip(_find_images(path, finder, len(rows)), rows, strict=True):
        down, right, backward, position, (height, width, focal_length) = row[:15].reshape(3, 5).T
        near, far = row[15:]
        with describing(image, path):
            if not 0 < near <= far < np.inf:
                raise ValueError(f"its depth bounds are {near:g} to {far:g}")
        views.append(
            make_view(
                path,
                image,
                np.column_stack([right, -down, backward, position]),
                {"w": width, "h": height, "fl_x": focal_length},
                read_size(image),
                mask=finder.find(f"masks/{image.name}"),
                depth=finder.find(f"depths/{image.name}"),
                bounds=(near, far),
            )
        )
    return Capture(path, "LLFF", views, [])


def _find_images(path: Path, finder: FileFinder, count: int) -> list[Path]:
    listings = [images for folder in finder.folders(path.parent, "images") if (images := list_images(folder))]
    if not listings:
        raise UserError(f"{path} has no images beside it, in images/ or in a reduced copy such as images_4/.")
    for images in listings:
        if len(images) == count:
            return images
    raise UserError(
        f"{path} has {count} poses, but {listings[0][0].parent} has {len(listings[0])} images. "
        "Poses are matched to images by order, so the numbers must agree."
    )
