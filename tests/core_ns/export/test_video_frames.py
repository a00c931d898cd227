from types import SimpleNamespace

import pytest
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.model_components.renderers import RGBRenderer

from core_ns.errors import UserError
from core_ns.export.video.framing import Stage
from core_ns.export.video.settings import VideoSettings
from core_ns.export.video.writing import draw_frame


def test_a_sky_that_nerfacto_holds_in_its_last_sample_is_not_drawn_dark():
    def thin_sky(camera):
        colours, weights = torch.full((4, 4, 2, 3), 0.8), torch.full((4, 4, 2, 1), 0.1)
        return {"rgb": RGBRenderer("last_sample")(colours, weights), "accumulation": weights.sum(2)}

    scene = SimpleNamespace(model=SimpleNamespace(get_outputs_for_camera=thin_sky), device=torch.device("cpu"))
    camera = Cameras(torch.eye(4)[None, :3], 4.0, 4.0, 2.0, 2.0, 4, 4)
    assert (draw_frame(Stage(scene, None, marches_rays=False), camera, (1.0, 1.0, 1.0)) == 204).all()


@pytest.mark.parametrize(
    ("cause", "setting"),
    [
        ("a width and a height", {"size": 720}),
        ("a width and a height", {"size": (720, 720, 3)}),
        ("opaque colour", {"background": (255, 0, 0)}),
    ],
)
def test_a_setting_of_the_wrong_form_is_named(cause, setting):
    with pytest.raises(UserError, match=cause):
        VideoSettings(**setting).check(is_mp4=True)
