"""Times what CamP does to many cameras before the first step."""

import json
import time
from pathlib import Path

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras
from scipy.spatial.transform import Rotation

from camp_ns.config import CampOptimizerConfig
from core_ns.kernels.launch import compile_kernels


def main(cameras: int, output: Path) -> None:
    rotations = torch.from_numpy(Rotation.random(cameras, 0).as_matrix()).float()
    focal_lengths = torch.linspace(900, 1100, cameras)[:, None]
    rig = Cameras(torch.cat([rotations, 3 * rotations[..., 2:]], 2), focal_lengths, focal_lengths, 960.0, 540.0)
    optimizer = CampOptimizerConfig().setup(num_cameras=cameras, device="cpu")
    compile_kernels(torch.device("cpu"), {"core_ns"})
    start = time.perf_counter()
    optimizer.attach(rig, is_cut_out=False)
    optimizer.precondition(torch.tensor([[-1.0] * 3, [1.0] * 3]))
    output.write_text(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    tyro.cli(main)
