"""Keeps a call from leaving marks on the program that makes it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from nerfstudio.utils.rich_utils import CONSOLE

import fastfields_warnings


@contextmanager
def quietly(is_silent: bool = True) -> Iterator[None]:
    """Mutes the console that we share with nerfstudio, and afterwards gives PyTorch its random state back."""
    was_silent, CONSOLE.quiet = CONSOLE.quiet, is_silent
    try:
        devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        with torch.random.fork_rng(devices=devices), fastfields_warnings.hidden():
            yield
    finally:
        CONSOLE.quiet = was_silent
