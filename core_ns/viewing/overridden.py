"""Lets nerfstudio's panels, which keep their parts in closures, be built on objects that we have adjusted."""

from typing import Any


class Overridden:
    """Reads as another object, with some attributes replaced."""

    def __init__(self, target: Any, **attributes: Any) -> None:
        self.__dict__.update(attributes, _target=target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)
