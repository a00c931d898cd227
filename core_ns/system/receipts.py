"""The checksums by which a command knows its own files again. docs/formats.md describes them."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path

from core_ns.system.files import atomic_write

RECEIPTS = ".fastfields"
"""The hidden folder beside the files that holds their receipts."""

Checksums = dict[str, list[str]]
"""For each path below a folder, what its SHA-256 may be. It has two while the file is being replaced."""


def checksum(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_unchanged(path: Path, checksums: list[str]) -> bool:
    """Whether the file has one of the `checksums`. A link never does, since no command writes one."""
    return bool(checksums) and path.is_file() and not path.is_symlink() and checksum(path) in checksums


def read_receipts(folder: Path, command: str | None = None, main_name: str | None = None) -> Checksums:
    """The files in `folder` that `command`, or any, wrote in the export of `main_name`, or in any.

    A damaged receipt names nothing.
    """
    found: Checksums = defaultdict(list)
    for path in [_place(folder, main_name)] if main_name else (folder / RECEIPTS).glob("*.json"):
        try:
            receipt = json.loads(path.read_bytes())
            for name, checksums in receipt["files"].items() if command in (receipt["command"], None) else ():
                if not Path(name).anchor and ".." not in Path(name).parts:
                    found[name] += checksums
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            continue
    return dict(found)


def write_receipt(folder: Path, command: str, main_name: str, files: Checksums) -> None:
    """Each export has a receipt of its own, so that several can go into one folder at once."""
    with atomic_write(_place(folder, main_name)) as file:
        file.write(json.dumps({"command": command, "files": files}, indent=1).encode())


def _place(folder: Path, main_name: str) -> Path:
    return folder / RECEIPTS / f"{hashlib.sha256(ascii(main_name).encode()).hexdigest()[:16]}.json"
