"""What is measured, and against which targets."""

from __future__ import annotations

from dataclasses import dataclass, field

from benchmarks.camera_noise import BLENDER_NOISE, NOISE_360, Noise

# Budgets hold for a machine on which one step of the built-in tensorf on lego takes this long, and scale with it.
REFERENCE_STEP_SECONDS = 2.26


@dataclass(frozen=True)
class Training:
    """ns-train, then ns-eval on full held-out frames."""

    scene: str
    minutes: float
    psnr: float
    method: str = "tensorf-vm"
    steps: int | None = None
    flags: tuple[str, ...] = ()
    memory_gb: float | None = None
    checkpoint_mb: float | None = None


@dataclass(frozen=True)
class Refinement:
    """ns-train on a capture with spoilt training cameras, then ns-eval and ns-camp cameras."""

    scene: str
    minutes: float
    noise: Noise | None
    method: str = "tensorf-camp"
    steps: int | None = None
    flags: tuple[str, ...] = ()
    targets: dict[str, float] = field(default_factory=dict)
    margins: dict[str, tuple[str, str, float]] = field(default_factory=dict)
    """Targets that lie a margin above a figure of another case: (case, figure, margin)."""


@dataclass(frozen=True)
class Peer:
    """A built-in method, given the time that one of our cases took, or its budget if that has not been run."""

    method: str
    beside: str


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


Case = Training | Refinement | Peer | Rendering | Scaling | ImportCost

_SHORT = 2200
_CAMERA_TARGETS = {"rotation_degrees": 0.2, "position": 0.09, "focal_pixels": 27, "psnr_refined": 32}
_CAMP = "--pipeline.model.camera-optimizer"


def _without_preconditioner(rate: str) -> Refinement:
    flags = (f"{_CAMP}.preconditioner", "none", "--optimizers.camera-opt.optimizer.lr", rate)
    return Refinement("lego", 4, BLENDER_NOISE, steps=_SHORT, flags=flags)


def _harmless(case: str) -> dict[str, tuple[str, str, float]]:
    return dict.fromkeys(("psnr", "psnr_refined"), (case, "psnr", -0.2))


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
    "lego-noisy": Refinement("lego", 15, BLENDER_NOISE, targets=_CAMERA_TARGETS),
    "mic-noisy": Refinement("mic", 15, BLENDER_NOISE, targets=_CAMERA_TARGETS),
    "lego-noisy-4min": Refinement("lego", 4, BLENDER_NOISE, steps=_SHORT),
    **{f"lego-noisy-plain-{rate}": _without_preconditioner(rate) for rate in ("0.002", "0.006", "0.02")},
    "lego-noisy-so3xr3": Refinement("lego", 4, BLENDER_NOISE, method="tensorf-so3xr3", steps=_SHORT),
    "lego-exact": Refinement("lego", 15, None, margins=_harmless("lego")),
    "fox-exact": Refinement("fox", 15, None, margins=_harmless("fox")),
    "fox-noisy": Refinement(
        "fox",
        15,
        NOISE_360,
        flags=(f"{_CAMP}.share-lens", "all"),
        margins={"psnr_refined": ("fox-exact", "psnr_refined", -0.5)},
    ),
    "render": Rendering("lego", seconds_per_frame=1),
    "import": ImportCost(seconds=0.3),
    "scaling": Scaling("lego", copies=10, steps=400),
    "lego-tensorf": Peer("tensorf", beside="lego-4min"),
    "fox-nerfacto": Peer("nerfacto", beside="fox"),
    "fern-nerfacto": Peer("nerfacto", beside="fern"),
    "horns-nerfacto": Peer("nerfacto", beside="horns"),
    "train-nerfacto": Peer("nerfacto", beside="train"),
}
