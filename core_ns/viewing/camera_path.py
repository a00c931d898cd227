"""Mends the camera path of nerfstudio's Render tab."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import splines
from nerfstudio.viewer import render_panel
from splines.quaternion import KochanekBartels, PiecewiseSlerp, UnitQuaternion

from core_ns.viewing.overridden import Overridden


def rotation_spline(rotations: Sequence[UnitQuaternion], tcb: Sequence[float], endconditions: str) -> Any:
    """As `KochanekBartels`, with keyframe k at the parameter k.

    In the release of `splines` that nerfstudio pins, that fails under a recent NumPy for a loop or for two keyframes.
    """
    if endconditions == "closed":
        padded = [rotations[-1], *rotations, *rotations[:2]]
        return KochanekBartels(padded, range(-1, len(padded) - 1), tcb=tcb)
    return PiecewiseSlerp(rotations) if len(rotations) == 2 else KochanekBartels(rotations, tcb=tcb)


class _CameraPath(render_panel.CameraPath):
    def compute_duration(self) -> float:
        """The stock path gives a loop of one keyframe a duration, but no frames."""
        return super().compute_duration() if len(self._keyframes) > 1 else 0.0

    def update_spline(self) -> None:
        """While its line is hidden, the stock path takes no note of new keyframes."""
        is_shown, self.show_spline = self.show_spline, True
        try:
            super().update_spline()
        finally:
            self.show_spline = is_shown
        for node in self._spline_nodes:
            node.visible = is_shown


def mend_camera_path() -> None:
    """For the tabs that this process builds from now on."""
    quaternion = Overridden(splines.quaternion, KochanekBartels=rotation_spline)
    vars(render_panel).update(CameraPath=_CameraPath, splines=Overridden(splines, quaternion=quaternion))
