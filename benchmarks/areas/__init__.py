"""Each module here holds the kinds of case of one part of the product, and lists its cases in `CASES`.

A kind is a frozen dataclass with the method of `kinds.SelfMeasuring`. A module may head figures of its own in
`COLUMNS`, and name those in `HIGHER_IS_BETTER` whose target is a floor. It must not import PyTorch.
"""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType


def all_areas() -> list[ModuleType]:
    return [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
