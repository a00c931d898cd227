import torch

from benchmarks.spark import spark
from core_ns.cameras.rays import to_cameras
from core_ns.export.splats.drawing import draw_splats
from core_ns.export.splats.files import write_splats
from core_ns.export.splats.pinhole import Pinhole
from core_ns.viewing.metrics import psnr
from tests.commands.browser import needs_chromium
from tests.core_ns.export.splats.examples import random_pose, random_splats


@needs_chromium
def test_both_files_stand_upright_in_spark_and_look_as_we_draw_them(tmp_path):
    splats, background = random_splats(300), torch.tensor([0.2, 0.4, 0.6])
    camera = to_cameras(Pinhole(random_pose(0, distance=4), 90.0, 90.0, 40.0, 30.0, 80, 60).as_table())
    with spark() as draw:
        for file in (tmp_path / "splats.ply", tmp_path / "splats.spz"):
            write_splats(splats, file)
            assert psnr(draw(file, [camera], background)[0], draw_splats(splats, camera, background)[0]) > 35
