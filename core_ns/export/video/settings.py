"""What a user can choose about a video. Both commands take it through the same flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import tyro

from core_ns.errors import UserError

MOST_FRAMES = 36_000
SIDES = 16, 4096
"""Phones decode no larger H.264."""
_MOST_FPS = 120


@dataclass(frozen=True)
class VideoSettings:
    """The size, length and background of a video."""

    size: tuple[int, int] | None = None
    """Width and height. By default 720 720, and for a sway through a whole scene the photos' shape."""
    seconds: float = 6.0
    """The length of one loop."""
    fps: int = 30
    """Frames a second."""
    background: str | None = None
    """The colour behind an object, as a CSS name or '#rrggbb'. By default white in an MP4, and none in PNGs."""

    @property
    def frames(self) -> int:
        return round(self.seconds * self.fps)

    @property
    def colour(self) -> tuple[float, ...] | None:
        """The background in sRGB from 0 to 1, if one was named."""
        from PIL import ImageColor

        if self.background is None:
            return None
        try:
            *levels, alpha = ImageColor.getcolor(str(self.background), "RGBA")  # type: ignore[misc]
        except ValueError:
            levels, alpha = [], 0
        if alpha != 255 or max(levels) > 255:
            raise UserError(
                f"--background takes an opaque colour such as white or '#f0f0f0', not {self.background!r}. "
                "For none, name a folder as --output and leave the flag out."
            )
        return tuple(level / 255 for level in levels)

    def check(self, is_mp4: bool) -> None:
        """Refuses what cannot be written."""
        if not 1 <= self.fps <= _MOST_FPS or self.fps % 1:
            raise UserError(f"--fps must be a whole number between 1 and {_MOST_FPS}, not {self.fps}.")
        if not 0.5 < self.seconds * self.fps <= MOST_FRAMES:
            raise UserError(f"--seconds times --fps must give between 1 and {MOST_FRAMES:,} frames.")
        if self.size is not None and not (isinstance(self.size, Sequence) and len(self.size) == 2):
            raise UserError(f"A video's size is a width and a height, such as (720, 720), and not {self.size!r}.")
        if self.size and not all(SIDES[0] <= side <= SIDES[1] and not side % 1 for side in self.size):
            raise UserError(f"Each side of --size must be a whole number between {SIDES[0]} and {SIDES[1]}.")
        if self.size and is_mp4 and any(side % 2 for side in self.size):
            raise UserError("Browsers play an MP4 only if both its sides are even. Change --size by one pixel.")
        _ = self.colour


USUAL_VIDEO = VideoSettings()
VideoFlags = Annotated[VideoSettings, tyro.conf.arg(name="")]
"""As a command's parameter, it gives the flags without a prefix."""
