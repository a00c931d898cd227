"""The commands that take a run further. The viewer's Export tab and the end of a run offer them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from core_ns.runs.packed.container import is_packed


@dataclass(frozen=True)
class ExportCommand:
    """A command that takes --load-config and writes something."""

    title: str
    about: str
    command: str
    output: str
    """Its name in the run's folder `exports`. One with a suffix is given as --output, and a folder as --output-dir."""
    takes_crop: bool = False
    """Whether it has the flags --obb-center, --obb-rotation and --obb-scale."""
    options: Mapping[str, int | bool] = field(default_factory=dict)
    """The flags that the Export tab offers, with their first values."""

    def words(self, config_path: Path, output: Path | None = None) -> list[str]:
        """The command line for a run. A relative `output` lies in the run's folder."""
        path = config_path.parent / (output or self.usual_output).expanduser()
        flag = "--output" if Path(self.output).suffix else "--output-dir"
        return [*self.command.split(), "--load-config", str(config_path), flag, str(path)]

    @property
    def takes_subject(self) -> bool:
        """Whether it has the flag --subject, which nerfstudio's own commands lack."""
        return self.takes_crop and self.command.startswith("ns-tensorf")

    @property
    def usual_output(self) -> Path:
        """Relative to the run's folder, so that no run's export replaces another's."""
        return Path("exports", self.output)


TURNTABLE = ExportCommand(
    "Video",
    "A looping turntable, or a sway where the photos face one way, as an MP4 file.",
    "ns-tensorf video",
    "video.mp4",
    takes_crop=True,
    options={"--seconds": 6},
)
SWAY = ExportCommand("Video", "A gentle sway that loops, as an MP4 file.", "ns-mpi video", "video.mp4")


def usable_with(path: Path, commands: list[ExportCommand]) -> list[ExportCommand]:
    """For a packed file, those that open one. They write in a folder of its name, since others may lie beside it."""
    if not is_packed(path):
        return commands
    ours = (command for command in commands if not command.command.startswith("ns-export"))
    return [replace(command, output=f"{path.stem}/{command.output}") for command in ours]


_POINTS = {"--num-points": 1_000_000, "--remove-outliers": True}

POINT_CLOUD = ExportCommand(
    "Point cloud",
    "Coloured points with normals, as a PLY file.",
    "ns-export pointcloud",
    "points",
    takes_crop=True,
    options={**_POINTS, "--save-world-frame": False},
)
TEXTURED_MESH = ExportCommand(
    "Textured mesh",
    "A light Poisson surface with a texture, as an OBJ file.",
    "ns-export poisson",
    "textured-mesh",
    takes_crop=True,
    options={"--target-num-faces": 50_000, "--num-pixels-per-side": 2048, **_POINTS},
)
