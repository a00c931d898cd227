"""Outputs that cost nothing unless they are read. nerfstudio never tells a model which ones it wants."""

from collections import UserDict
from typing import Any

import torch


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
