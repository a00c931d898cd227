"""The values that a numeric flag may take."""

from dataclasses import field, fields, is_dataclass
from typing import Any

from core_ns.errors import UserError


def within(default: Any, lowest: float, highest: float) -> Any:
    """A dataclass field whose value, or each of whose values, must lie in a range. None always passes."""
    return field(default=default, metadata={"range": (lowest, highest)})


def check_ranges(config: Any, prefix: str) -> None:
    """Refuses the first field of a config, or of the configs inside it, that lies outside its range."""
    for each in fields(config):
        name, value = f"{prefix}.{each.name.replace('_', '-')}", getattr(config, each.name)
        if is_dataclass(value) and not isinstance(value, type):
            check_ranges(value, name)
        elif "range" in each.metadata and value is not None:
            lowest, highest = each.metadata["range"]
            if not all(lowest <= number <= highest for number in (value if isinstance(value, tuple) else [value])):
                raise UserError(f"--{name} must lie between {lowest} and {highest}, and {value} does not.")
