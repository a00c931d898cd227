"""Keeps our classes out of registration: every nerfstudio command imports the configs of all methods."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tyro

if TYPE_CHECKING:
    Target = Any  # nerfstudio declares `_target` a class, but only calls it
else:
    Target = tyro.conf.Suppress[Callable[..., Any]]  # given Any, tyro would make flags of the name


class Deferred:
    """A config's `_target`, given as "module:Class" and imported when the config is set up."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return pkgutil.resolve_name(self.name)(*args, **kwargs)
