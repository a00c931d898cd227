"""Makes checked views from what a reader found, either as written or mended."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from core_ns.cameras.lens import Lens, parse_lens
from core_ns.cameras.poses import NotFiniteError, clean_pose
from core_ns.capture.files import FileFinder
from core_ns.capture.images import Size, read_orientation, read_size, require_same_shape
from core_ns.capture.readers.dialects import Keys, read_lens
from core_ns.capture.views import View, describing


class ViewMaker:
    """Makes the views of the poses file `source`, and keeps a line on each thing that it mended."""

    def __init__(self, source: Path, mend: bool) -> None:
        self.source, self.mend = source, mend
        self.notes: list[str] = []

    def size(self, image: Path) -> Size:
        """The size to pass to `make`."""
        return read_size(image, "stored" if self.mend else None)

    def make(
        self,
        image: Path,
        pose: ArrayLike,
        lens_keys: Keys,
        size: Size,
        *,
        default_size: Size | None = None,
        mask: Path | None = None,
        **details: Any,
    ) -> View:
        """Checks one camera against its image of `size`. `default_size` stands in where the keys give no size."""
        # The lens is a stand-in, which a view with a fault keeps.
        view = View(image, np.eye(4)[:3], Lens(size, 1, 1, 0, 0), mask=mask, **details)
        with describing(image, self.source):
            try:
                view = replace(view, pose=clean_pose(pose))
                if self.mend:
                    view = self._with_lens(view, lens_keys, default_size or size)
                else:
                    view = replace(view, lens=self._resized(image, parse_lens(lens_keys, default_size or size), size))
            except NotFiniteError as error:
                if not self.mend:
                    raise
                return replace(view, fault=str(error))
        if mask is not None:
            mask_size = read_size(mask)
            # A mask is drawn on either picture of a turned photo.
            is_turned = self.mend and read_orientation(image) > 4
            require_same_shape(mask, mask_size, _shaped_like(size, mask_size) if is_turned else size, "its photo")
        return view

    def make_beside(
        self, finder: FileFinder, name: str, image: Path, pose: ArrayLike, keys: Keys, **details: Any
    ) -> View:
        """`make` for the layout of COLMAP and LLFF, where a mask and a depth map have the photo's `name`."""
        mask, depth = finder.find(f"masks/{name}"), finder.find(f"depths/{name}")
        return self.make(image, pose, keys, self.size(image), mask=mask, depth=depth, **details)

    def _resized(self, image: Path, lens: Lens, size: Size) -> Lens:
        require_same_shape(image, size, lens.size, f"its camera in {self.source.name}")
        return lens.resized(size)

    def _with_lens(self, view: View, keys: Keys, default_size: Size) -> View:
        """Gives the view the lens of the stored picture, unless its shape or centre is that of the displayed one."""
        size, orientation = view.lens.size, read_orientation(view.image)
        lens, note = read_lens(keys, default_size)
        displayed = None
        if orientation != 1:
            shown = size[::-1] if orientation > 4 else size
            shown_lens, shown_note = read_lens(keys, _shaped_like(default_size, shown))
            if _shaped_like(shown_lens.size, shown) == shown_lens.size:
                displayed = self._resized(view.image, shown_lens, shown)
                if _shaped_like(lens.size, size) != lens.size or _off_centre(lens) > _off_centre(displayed) + 0.05:
                    self._note(shown_note)
                    return replace(view, lens=displayed, picture="displayed")
        self._note(note)
        return replace(view, lens=self._resized(view.image, lens, size), picture="stored", displayed_lens=displayed)

    def _note(self, line: str | None) -> None:
        if line and not self.notes:
            self.notes.append(f"{self.source.name}: {line}")

    def without_repeats(self, views: Iterable[View]) -> list[View]:
        """One view of each image. If the file gives an image two poses, nothing says which is right."""
        if not self.mend:
            return list(views)
        kept: dict[Path, View] = {}
        for view in views:
            first = kept.setdefault(view.image, view)
            if first.fault:
                kept[view.image] = view
            elif first is not view and not view.fault and not np.allclose(first.pose, view.pose, rtol=0, atol=1e-2):
                kept[view.image] = replace(first, fault="it is listed twice, with different poses")
        return list(kept.values())


def _shaped_like(size: Size, other: Size) -> Size:
    """`size`, turned if need be to stand or lie as `other` does."""
    return size[::-1] if (size[0] - size[1]) * (other[0] - other[1]) < 0 else size


def _off_centre(lens: Lens) -> float:
    return max(abs(lens.cx / lens.size[0] - 0.5), abs(lens.cy / lens.size[1] - 0.5))
