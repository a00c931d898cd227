"""ns-export, with the calls of `.cuda()` in its marching cubes made harmless where there is no card."""

import torch
from nerfstudio.scripts.exporter import entrypoint

from core_ns import exporters

if __name__ == "__main__":
    if not torch.cuda.is_available():
        torch.Tensor.cuda = lambda self: self  # type: ignore[method-assign, assignment, misc]
        exporters.require_cuda = lambda: None
    entrypoint()
