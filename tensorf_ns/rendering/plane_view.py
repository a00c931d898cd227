"""Shows the density planes in the viewer."""

import torch
from nerfstudio.viewer.viewer_elements import ViewerSlider
from torch import Tensor, nn

from core_ns.viewing.picture import Diagram
from tensorf_ns.field.factors import Factors

_GAP = 4


class PlaneView(Diagram):
    """A slider that picks a component, and the output `density_planes` that draws it. Only the viewer has them."""

    name = "density_planes"

    def __init__(self, density: Factors) -> None:
        super().__init__()
        self._planes = density.planes
        self.component = ViewerSlider(
            "Component", 0, 0, density.layout.rank - 1, step=1, hint="Shown by the output type density_planes"
        )

    def draw(self, height: int, width: int) -> Tensor:
        """The planes across x, y and z side by side: red where positive, blue where negative."""
        slider = self.component  # its box takes any number
        planes = self._planes(int(min(max(slider.value, slider.min), slider.max)))
        picture, room = planes[0].new_full((height, width, 3), 0.2), width // 3
        for place, plane in enumerate(planes):
            zoom = min(height / plane.shape[0], (room - _GAP) / plane.shape[1])
            rows, columns = (int(side * zoom) for side in plane.shape)
            if min(rows, columns) > 0:
                values = nn.functional.interpolate(plane.flip(0)[None, None], (rows, columns), mode="area")[0, 0]
                values = torch.tanh(values / (2 * plane.std() + 1e-9))
                colours = 1 - torch.stack([(-values).relu(), values.abs(), values.relu()], -1)
                top, left = (height - rows) // 2, place * room + (room - columns) // 2
                picture[top : top + rows, left : left + columns] = colours
        return picture
