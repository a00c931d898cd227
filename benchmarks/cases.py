"""What is measured, and against which targets."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from benchmarks.camera_noise import BARF_NOISE, BLENDER_NOISE, NOISE_360, Noise, TwistNoise

# Budgets hold for a machine on which one step of the built-in tensorf on lego takes this long, and scale with it.
REFERENCE_STEP_SECONDS = 2.26
OP_TESTS = (
    "tests/tensorf_ns/ops",
    "tests/camp_ns/test_ops.py",
    "tests/mpi_ns/test_ops.py",
    "tests/core_ns/training/test_sparse_adam.py",
    "tests/core_ns/data/test_drawing.py",
    "tests/core_ns/export/test_fusion.py",
    "tests/core_ns/cameras/test_rays.py",
)
"""They run on the GPU if there is one."""
DEMO = "demo"
"""The generated scene, whose exact surface is known."""


@dataclass(frozen=True)
class Generated:
    """JPEG photos of the demo scene, or PNGs of its cut-out. They are drawn smaller, and enlarged."""

    kind: Literal["orbit", "forward", "unbounded"]
    views: int
    size: tuple[int, int]
    enlargement: int


GENERATED = {
    "tiny": Generated("forward", 9, (64, 48), 1),
    "1000-images": Generated("unbounded", 1000, (960, 540), 6),
    "12-megapixels": Generated("forward", 24, (4000, 3000), 8),
    "fine-object": Generated("orbit", 40, (800, 800), 2),
}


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
    with_studies: bool = False
    method: str = "mpi-fast"


@dataclass(frozen=True)
class WebPage:
    """ns-mpi export, and its page in Chromium against the checkpoint."""

    trained: str
    targets: dict[str, float]


@dataclass(frozen=True)
class Export:
    """ns-tensorf mesh or a subcommand of ns-export, and the scores of its mesh."""

    trained: str
    command: str
    seconds: float | None = None
    targets: dict[str, float] = field(default_factory=dict)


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
    Training
    | Refinement
    | StepCost
    | EvalCost
    | CheckCost
    | Preconditioning
    | Planes
    | WebPage
    | Export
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

_SHORT = 2200
_CAMERA_TARGETS = {"rotation_degrees": 0.2, "position": 0.09, "focal_pixels": 27, "psnr_refined": 32}
_CAMP = "--pipeline.model.camera-optimizer"


def _noisy(scene: str) -> dict[str, Case]:
    """CamP on a perturbed Blender scene, beside nerfstudio's refiner and beside itself without the preconditioner."""
    short = Refinement(scene, 4, BLENDER_NOISE, steps=_SHORT, is_scored=False)
    plain = f"{_CAMP}.preconditioner", "none", "--optimizers.camera-opt.optimizer.lr"
    return {
        f"{scene}-noisy-so3xr3": Refinement(scene, 15, BLENDER_NOISE, method="tensorf-so3xr3"),
        f"{scene}-noisy": Refinement(scene, 15, BLENDER_NOISE, targets=_CAMERA_TARGETS),
        f"{scene}-noisy-4min": short,
        f"{scene}-far-out": (far_out := Refinement(scene, 15, BARF_NOISE, targets={"rotation_degrees": 0.1})),
        f"{scene}-far-out-turned": replace(far_out, noise=replace(BARF_NOISE, in_camera_frame=True)),
        **{f"{scene}-noisy-plain-{rate}": replace(short, flags=(*plain, rate)) for rate in ("0.002", "0.006", "0.02")},
    }


def _poster(scene: str, psnr: float, *flags: str, with_studies: bool = False) -> Planes:
    settings = {"geometry": "sweep", "planes": 32, "basis-groups": 1, "basis-stride": 1, "nearby-views": 24}
    flags += tuple(word for name, value in settings.items() for word in (f"--pipeline.model.{name}", str(value)))
    return Planes(scene, 1, {"psnr": psnr}, steps=4, flags=flags, fit_seconds=5, with_studies=with_studies)


def _harmless(case: str) -> dict[str, tuple[str, str, float]]:
    return dict.fromkeys(("psnr", "psnr_refined"), (case, "psnr", -0.2))


def _known_poses(scene: str, seconds: float | None = None, shuffle: bool = False) -> Posing:
    return Posing(scene, seconds, True, shuffle, targets={"placed_percent": 98, "rotation_degrees": 0.3})


CASES: dict[str, Case] = {
    "lego": Training("lego", 15, 36.5, memory_gb=3, checkpoint_mb=75),
    "mic": Training("mic", 15, 34.6, memory_gb=3, checkpoint_mb=75),
    "lego-4min": Training("lego", 4, 35.0, steps=_SHORT),
    "lego-1min": Training("lego", 1, 31.0, steps=550),
    "lego-sh": Training("lego", 15, 34.5, flags=("--pipeline.model.head", "sh")),
    "lego-cp": Training("lego", 15, 33.5, method="tensorf-cp", checkpoint_mb=4),
    "fox": Training("fox", 15, 29.5, memory_gb=4),
    "fern": Training("fern", 15, 25.3, memory_gb=4),
    "horns": Training("horns", 15, 28.2, memory_gb=4),
    "train": Training("train", 15, 20.5, memory_gb=4),
    "garden": Training("garden", 15, None),
    **_noisy("lego"),
    **_noisy("mic"),
    "lego-exact": Refinement("lego", 15, None, margins=_harmless("lego")),
    "fox-exact": Refinement("fox", 15, None, margins=_harmless("fox")),
    "fox-noisy": Refinement(
        "fox",
        15,
        NOISE_360,
        flags=(f"{_CAMP}.share-lens", "all"),
        margins={"psnr_refined": ("fox-exact", "psnr_refined", -0.5)},
    ),
    "lego-eval-cost": EvalCost("lego-exact", "lego"),
    "lego-step-cost": StepCost("lego", percent=25),
    "fox-step-cost": StepCost("fox", percent=25),
    "preconditioner": Preconditioning(cameras=1000, seconds=5),
    "fern-mpi": Planes("fern", 2, {"psnr": 24.5, "psnr_gain": 0.3, "memory_gb": 4}),
    "horns-mpi": Planes("horns", 1, {"psnr": 26.5, "psnr_gain": 0.3, "frames_per_second": 30}),
    "fern-poster": _poster("fern", 20.0, "--pipeline.datamanager.downscale-factor", "2", with_studies=True),
    "horns-poster": _poster("horns", 19.0),
    "fern-page": WebPage("fern-mpi", {"psnr": 35, "page_mb": 25}),
    "lego-mesh": Export("lego", "mesh", 30, {"memory_gb": 3, "overlap": 0.95}),
    "mic-mesh": Export("mic", "mesh"),
    "fox-mesh": Export("fox", "mesh"),
    "lego-pointcloud": Export("lego", "pointcloud", 45),
    "lego-tsdf": Export("lego", "tsdf", 240),
    "lego-poisson": Export("lego", "poisson", 240),
    "demo": Training(DEMO, 2, None, steps=1500),
    "demo-mesh": Export("demo", "mesh", targets={"voxels": 1}),
    **{f"demo-{command}": Export("demo", command) for command in ("tsdf", "poisson", "marching-cubes")},
    "render": Rendering("lego", seconds_per_frame=1),
    "lego-on": TrainingOn("lego", first_steps=2000, steps=8000, margin=0.3),
    "open": Opening("lego", seconds=2),
    "open-many": OpeningMany("1000-images", views=(50, 300, 1000), added_seconds=1),
    "banana-poses": Posing("banana", 20),
    **{f"{scene}-poses": _known_poses(scene) for scene in ("fox", "fern", "horns")},
    "garden-poses": _known_poses("garden", 180, shuffle=True),
    "train-poses": _known_poses("train", 180),
    "can-poses": Posing("can", 90, targets={"placed_percent": 100, "largest_turn_degrees": 25}),
    "fox-poses-colmap": Posing("fox", times_as_fast=6),
    "garden-poses-colmap": Posing("garden", times_as_fast=5),
    "4k-poses": Posing(Clip(180, 30), targets={"memory_gb": 3}),
    "4k-poses-1fps": Posing(Clip(180, 1), targets={"memory_gb": 3}),
    **{f"{scene}-bare": BareStart(scene, beside=scene) for scene in ("fox", "garden", "train", "fern", "horns")},
    "can-video": BareStart("can", 10, 32),
    "can-video-1500": BareStart("can", psnr=32, steps=1500),
    "fern-bare-page": BareStart("fern", 2, beside="fern-mpi", method="mpi-fast"),
    "import": ImportCost(seconds=0.3),
    "scaling": Scaling("lego", copies=10, steps=400),
    **{f"checks-{scene}": CheckCost(scene) for scene in ("fox", "lego", "1000-images", "12-megapixels")},
    "start": Start("lego", "tensorf-vm", 15),
    "start-camp": Start("lego", "tensorf-camp", 15),
    "start-mpi": Start("fern", "mpi-fast", None),
    "viewer": Watching("lego"),
    **{f"sweep-{scene}": Sweep(scene) for scene in ("tiny", "fox", "1000-images", "12-megapixels")},
    "sweep-grid-640": Sweep("fine-object", flags=("--pipeline.model.resolution", "640")),
    **{f"sweep-camp-{scene}": Sweep(scene, "tensorf-camp") for scene in ("tiny", "1000-images", "12-megapixels")},
    **{f"sweep-mpi-{scene}": Sweep(scene, "mpi-fast", None) for scene in ("tiny", "12-megapixels")},
    "lego-tensorf": Peer("tensorf", beside="lego-4min"),
    "lego-tensorf-equal-time": Peer("tensorf", beside="lego"),
    "lego-tensorf-tenfold-time": Peer("tensorf", beside="lego", times=10),
    "fox-nerfacto": Peer("nerfacto", beside="fox"),
    "fern-nerfacto": Peer("nerfacto", beside="fern"),
    "horns-nerfacto": Peer("nerfacto", beside="horns"),
    "train-nerfacto": Peer("nerfacto", beside="train"),
}
