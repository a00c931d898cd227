"""A capture as every reader returns it: checked, in the input's frame and in double precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from core_ns.cameras.lens import Lens
from core_ns.cameras.poses import Array, find_strays
from core_ns.capture.images import Picture
from core_ns.errors import UserError

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MIN_VIEWS = 3
MIRROR = (-1, 1, 1)
"""Takes a left-handed world to a right-handed one, and back."""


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
    mask_is_inverted: bool = False
    """Whether the mask is white where pixels are to be left out, as instant-ngp's are."""
    picture: Picture | None = None
    """Which picture of the file the pose and the lens describe. None in a capture that is taken as written."""
    displayed_lens: Lens | None = None
    """The lens, should the camera prove to be for the displayed picture. None where that is not in doubt."""
    fault: str | None = None
    """Why the view is left out. It stays in the list until the split is made."""

    def as_displayed(self) -> "View":
        """The view if its camera is for the displayed picture."""
        if self.displayed_lens is None:
            return self
        return replace(self, lens=self.displayed_lens, picture="displayed", displayed_lens=None)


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
    notes: list[str] = field(default_factory=list)
    """A line for the user on each thing that was mended or not understood."""
    is_upright: bool = False
    """Whether the file says that z is up, however the camera was held."""
    is_mirrored: bool = False
    """Whether the input's world is left-handed. The poses and points here are then the input's times `MIRROR`."""
    is_ordered: bool = False
    """Whether the split counts the views in the order in which they stand here, and not by name."""
    other_pairing: list[View] | None = None
    """The views if poses belong to images in the order of their numbers, where that is not the order of names."""

    def right_handed(self) -> "Capture":
        """The capture in a world that is not the mirror image of the scene."""
        if sum(np.linalg.det(view.pose[:, :3]) < 0 for view in self.views) <= len(self.views) / 2:
            return self
        return replace(
            self,
            views=[replace(view, pose=np.diag(MIRROR) @ view.pose) for view in self.views],
            points=self.points and SparsePoints(self.points.positions * MIRROR, self.points.colors),
            notes=[*self.notes, "The poses' world is left-handed. It is shown unmirrored, and exports keep to it."],
            is_mirrored=True,
        )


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
