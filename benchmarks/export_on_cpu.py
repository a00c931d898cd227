"""ns-export, with the calls of `.cuda()` in its marching cubes made harmless where there is no GPU."""

import torch
from nerfstudio.scripts.exporter import entrypoint

from core_ns.export import adapter

if __name__ == "__main__":
    if not torch.cuda.is_available():
        torch.Tensor.cuda = lambda self: self  # type: ignore[method-assign, assignment, misc]
        adapter.require_cuda = lambda: None
    entrypoint()
