"""The kinds of case that `Bench` runs itself. Further ones are in benchmarks/areas."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from benchmarks.camera_noise import Noise, TwistNoise
from benchmarks.commands import Figures

if TYPE_CHECKING:
    from benchmarks.measure import Bench


@runtime_checkable
class SelfMeasuring(Protocol):
    def measure(self, bench: Bench, folder: Path) -> Figures:
        """The case's figures, each target beside its figure as `<figure>_target`. Files and logs go into `folder`."""


@dataclass(frozen=True)
class Training:
    """ns-train, then ns-eval on full held-out frames."""

    scene: str
    minutes: float
    psnr: float | None
    method: str = "tensorf-vm"
    steps: int | None = None
    flags: tuple[str, ...] = ()
    memory_gb: float | None = None
    checkpoint_mb: float | None = None


@dataclass(frozen=True)
class Refinement:
    """ns-train on a capture with perturbed training cameras, then ns-eval and ns-camp cameras."""

    scene: str
    minutes: float
    noise: Noise | TwistNoise | None
    method: str = "tensorf-camp"
    steps: int | None = None
    flags: tuple[str, ...] = ()
    targets: dict[str, float] = field(default_factory=dict)
    margins: dict[str, tuple[str, str, float]] = field(default_factory=dict)
    """Targets that lie a margin above a figure of another case: (case, figure, margin)."""
    is_scored: bool = True
    """Otherwise only the cameras' errors are wanted."""


@dataclass(frozen=True)
class StepCost:
    """What tensorf-camp adds to a step of tensorf-vm, over the last 200 steps of short runs that take turns."""

    scene: str
    percent: float
    steps: int = 400
    repeats: int = 4


@dataclass(frozen=True)
class EvalCost:
    """The whole ns-eval of a CamP run, over that of a plain run on the same capture."""

    refined: str
    plain: str
    ratio: float = 1.5


@dataclass(frozen=True)
class CheckCost:
    """What checking a right capture adds to the start of a run."""

    scene: str
    seconds: float = 3


@dataclass(frozen=True)
class Preconditioning:
    cameras: int
    seconds: float


@dataclass(frozen=True)
class Planes:
    """ns-train mpi-fast and ns-eval, then the frame rate, and the scores of the same geometry left diffuse."""

    scene: str
    minutes: float
    targets: dict[str, float]
    steps: int | None = None
    flags: tuple[str, ...] = ()
    fit_seconds: float | None = None
    frames_per_second: float | None = None
    with_studies: bool = False
    method: str = "mpi-fast"


@dataclass(frozen=True)
class Peer:
    """A built-in method, given the time that one of our cases took, or its budget if that has not been run."""

    method: str
    beside: str
    times: int = 1
    """It gets that time so many times over."""


@dataclass(frozen=True)
class Rendering:
    """ns-render camera-path along the test cameras of a trained Blender scene."""

    trained: str
    seconds_per_frame: float
    frames: int = 25
    side: int = 800


@dataclass(frozen=True)
class Scaling:
    """One short run on a Blender scene, and one on many copies of its training images."""

    scene: str
    copies: int
    steps: int
    method: str = "tensorf-vm"


@dataclass(frozen=True)
class ImportCost:
    """What installing fastfields adds to ns-train --help."""

    seconds: float
    repeats: int = 5


@dataclass(frozen=True)
class Start:
    """From typing ns-train to its first step, with the kernels compiled and without."""

    scene: str
    method: str
    seconds: float | None
    compile_seconds: float = 45


@dataclass(frozen=True)
class Watching:
    """tensorf-vm alone, with its viewer open in Chromium and at rest, and while the viewer's camera is dragged."""

    scene: str
    steps: int = 1000
    first_picture_seconds: float = 5
    move_seconds: float = 0.5
    added_percent: float = 10


@dataclass(frozen=True)
class Sweep:
    """A run, and then every command that takes it, with default flags."""

    scene: str
    method: str = "tensorf-vm"
    steps: int | None = 600
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class TrainingOn:
    """A short run, and then --load-dir up to the steps of a case that was trained at once."""

    beside: str
    first_steps: int
    steps: int
    margin: float


@dataclass(frozen=True)
class Opening:
    """fastfields.load of a trained case, up to a first picture of 200x200. Imports are left out."""

    trained: str
    seconds: float


@dataclass(frozen=True)
class OpeningMany:
    """`Opening` for brief runs on some and on all of a capture's images, and the size of their checkpoints' views."""

    scene: str
    views: tuple[int, ...]
    added_seconds: float


@dataclass(frozen=True)
class Clip:
    """A generated 4K video, with `rate` frames a second."""

    seconds: int
    rate: int


@dataclass(frozen=True)
class Posing:
    """ns-camp poses on a scene's video, or on its photos alone."""

    scene: str | Clip
    seconds: float | None = None
    has_poses: bool = False
    """Whether the scene's own poses are there to compare with."""
    shuffle: bool = False
    times_as_fast: float | None = None
    """With this, pycolmap's defaults are run as well."""
    targets: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class BareStart:
    """ns-train on a scene's video or bare photos, with the posing in its time, and for mpi-fast the page's export."""

    scene: str
    minutes: float | None = None
    psnr: float | None = None
    beside: str | None = None
    """The case that trains on the given poses."""
    method: str = "tensorf-vm"
    steps: int | None = None


Case = (
    SelfMeasuring
    | Training
    | Refinement
    | StepCost
    | EvalCost
    | CheckCost
    | Preconditioning
    | Planes
    | Peer
    | Rendering
    | Scaling
    | ImportCost
    | Start
    | Watching
    | Sweep
    | TrainingOn
    | Opening
    | OpeningMany
    | Posing
    | BareStart
)
