"""A capture as every reader returns it: checked, in the input's frame and in double precision."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from core_ns.cameras.lens import Lens, parse_lens
from core_ns.cameras.poses import Array, clean_pose, find_strays
from core_ns.capture.images import Size, read_size, require_same_shape
from core_ns.errors import UserError

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MIN_VIEWS = 3


@dataclass(frozen=True)
class View:
    """One photo and its camera."""

    image: Path
    pose: Array
    """Camera to world, [3, 4]. The camera has x right and y up, and looks along -z."""
    lens: Lens
    """At the size of the file."""
    splits: frozenset[Split] = frozenset()
    mask: Path | None = None
    depth: Path | None = None
    bounds: tuple[float, float] | None = None
    """The depths of the nearest and the farthest content."""


@dataclass(frozen=True)
class SparsePoints:
    """Points on the scene's surfaces."""

    positions: Array
    colors: NDArray[np.uint8]

    def without_strays(self) -> "SparsePoints | None":
        """The points that can be trusted, if any."""
        kept = np.flatnonzero(np.isfinite(self.positions).all(axis=-1))
        # Some converters write a cloud of zeros because a file is required.
        if len(kept) == 0 or not np.ptp(self.positions[kept], axis=0).any():
            return None
        kept = kept[~find_strays(self.positions[kept])]
        return SparsePoints(self.positions[kept], self.colors[kept])


@dataclass(frozen=True)
class Capture:
    """All that a folder says about a scene."""

    source: Path
    """The file that holds the poses."""
    format_name: str
    views: list[View]
    missing: list[str]
    """Images that are listed but have no file."""
    points: SparsePoints | None = None
    depth_unit: float = 1e-3
    """The length, in the input's units, of one level of a depth file."""
    fisheye_crop_radius: float | None = None


@contextmanager
def describing(image: Path, source: Path | None = None) -> Iterator[None]:
    """Turns a fault in what `source` says about one image into a message that names both."""
    camera = f"{source}: the camera of {image}" if source else f"The camera of {image}"
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"{camera} cannot be used: {error}.") from None
    except KeyError as error:
        raise UserError(f"{camera} has no {error.args[0]}.") from None


def make_view(
    source: Path,
    image: Path,
    pose: ArrayLike,
    lens_keys: Mapping[str, Any],
    size: Size,
    *,
    default_size: Size | None = None,
    mask: Path | None = None,
    **details: Any,
) -> View:
    """Checks one camera against its image of `size`. `default_size` stands in where the keys give no size."""
    with describing(image, source):
        lens, checked_pose = parse_lens(lens_keys, default_size or size), clean_pose(pose)
    require_same_shape(image, size, lens.size, f"its camera in {source.name}")
    if mask is not None:
        require_same_shape(mask, read_size(mask), size, "its photo")
    return View(image, checked_pose, lens.resized(size), mask=mask, **details)
