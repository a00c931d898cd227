"""Outputs that cost nothing unless they are read. nerfstudio never tells a model which ones it wants."""

from collections import UserDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.models.base_model import Model
from torch import Tensor


class LazyOutputs(UserDict[str, Any]):
    """A value that is a function is called when first read, with gradients on or off as they were at the start."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._has_gradients = torch.is_grad_enabled()

    def __getitem__(self, name: str) -> Any:
        if callable(value := self.data[name]):
            with torch.set_grad_enabled(self._has_gradients):
                self.data[name] = value()
        return self.data[name]

    def keys(self) -> Any:
        """nerfstudio prints these, and the inherited view would print the values too."""
        return self.data.keys()


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    """Put a model in evaluation mode, without gradients, for the length of the block."""
    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(was_training)


def render_in_chunks(model: Model, rays: RayBundle, *names: str) -> dict[str, Tensor]:
    """Only these outputs [..., C] of `rays` [...], where nerfstudio's own loop would read them all."""
    flat, count = rays.flatten(), model.config.eval_num_rays_per_chunk
    chunks = (model(flat[start : start + count].to(model.device)) for start in range(0, len(flat), count))
    columns = zip(*([outputs[name] for name in names] for outputs in chunks), strict=True)
    pictures = (torch.cat(parts).to(rays.origins).view(*rays.shape, -1) for parts in columns)
    return dict(zip(names, pictures, strict=True))
