"""Train, open and draw radiance fields from Python. docs/python.md starts with a worked example.

Positions and lengths are in the capture's own frame and units. Arrays are NumPy's.
"""

import fastfields_warnings
from core_ns.errors import UserError

with fastfields_warnings.hidden():
    from fastfields.camera import Camera
    from fastfields.factors import FactoredGrid, Factors
    from fastfields.runs import load, train
    from fastfields.scene import Picture, Scene
    from fastfields.splats import Splats

__all__ = ["Camera", "FactoredGrid", "Factors", "Picture", "Scene", "Splats", "UserError", "load", "train"]
