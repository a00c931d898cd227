"""What is measured, and against which targets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.areas import all_areas
from benchmarks.camera_noise import BARF_NOISE, BLENDER_NOISE, NOISE_360
from benchmarks.kinds import (
    BareStart,
    Case,
    CheckCost,
    Clip,
    EvalCost,
    ImportCost,
    Opening,
    OpeningMany,
    Peer,
    Planes,
    Posing,
    Preconditioning,
    Refinement,
    Rendering,
    Scaling,
    Start,
    StepCost,
    Sweep,
    Training,
    TrainingOn,
    Watching,
)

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
    "park": Generated("unbounded", 41, (400, 300), 1),
    "fine-object": Generated("orbit", 40, (800, 800), 2),
}

_SHORT = 2200
_POSED = "fox", "garden", "train", "fern", "horns"
_CAMERA_TARGETS = {"rotation_degrees": 0.2, "position": 0.09, "focal_pixels": 27, "psnr_refined": 32}
_CAMP = "--pipeline.model.camera-optimizer"


def _noisy(scene: str) -> dict[str, Case]:
    """CamP on a perturbed Blender scene, beside nerfstudio's refiner and beside itself without the preconditioner."""
    short = Refinement(scene, 4, BLENDER_NOISE, steps=_SHORT, is_scored=False)
    far_out = Refinement(scene, 15, BARF_NOISE, targets={"rotation_degrees": 0.1}, is_scored=False)
    plain = f"{_CAMP}.preconditioner", "none", "--optimizers.camera-opt.optimizer.lr"
    return {
        f"{scene}-noisy-so3xr3": Refinement(scene, 15, BLENDER_NOISE, method="tensorf-so3xr3"),
        f"{scene}-noisy": Refinement(scene, 15, BLENDER_NOISE, targets=_CAMERA_TARGETS),
        f"{scene}-noisy-4min": short,
        f"{scene}-far-out": far_out,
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
    "lego-exact-4min": Refinement("lego", 4, None, steps=_SHORT, margins=_harmless("lego-4min")),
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
    "fern-mpi": Planes("fern", 1, {"psnr": 25.5, "memory_gb": 2.5}, frames_per_second=60),
    "horns-mpi": Planes("horns", 0.5, {"psnr": 28.8, "psnr_gain": 0.3}, frames_per_second=60),
    "fern-poster": _poster("fern", 20.0, "--pipeline.datamanager.downscale-factor", "2", with_studies=True),
    "horns-poster": _poster("horns", 19.0),
    "demo": Training(DEMO, 2, None, steps=1500),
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
    **{f"{scene}-bare": BareStart(scene, beside=scene) for scene in _POSED},
    **{f"{scene}-1500": Training(scene, 4, None, steps=1500) for scene in _POSED},
    **{f"{scene}-bare-1500": BareStart(scene, beside=f"{scene}-1500", steps=1500) for scene in _POSED},
    "can-video": BareStart("can", 10, 32),
    "can-video-1500": BareStart("can", psnr=32, steps=1500),
    "garden-bare-camp-1500": BareStart("garden", beside="garden-bare-1500", method="tensorf-camp", steps=1500),
    "fern-bare-camp-1500": BareStart("fern", beside="fern-bare-1500", method="tensorf-camp", steps=1500),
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
    # Last, since they build on the runs above.
    **{name: case for area in all_areas() for name, case in area.CASES.items()},
}
