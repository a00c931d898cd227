"""ns-train --help, and with --hide-fastfields the same as if this package were not installed."""

import importlib.metadata
import sys
from typing import Any
from unittest import mock


def main() -> None:
    hidden = "fastfields" if "--hide-fastfields" in sys.argv else None
    installed = importlib.metadata.entry_points

    def visible(**selection: Any) -> Any:
        found: Any = installed(**selection)
        if not selection.get("group", "").startswith("nerfstudio."):
            return found
        return importlib.metadata.EntryPoints(entry for entry in found if entry.dist.name != hidden)

    with mock.patch("importlib.metadata.entry_points", visible):
        from nerfstudio.scripts.train import entrypoint
    sys.argv = ["ns-train", "--help"]
    entrypoint()


if __name__ == "__main__":
    main()
