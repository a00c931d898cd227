"""The checksums by which a command knows its own files again. docs/formats.md describes them."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path

from core_ns.system.files import atomic_write

RECEIPTS = ".fastfields"
"""The hidden folder beside the files that holds their receipts."""
_BLOCK_BYTES = 2**20

Checksums = dict[str, list[str]]
"""For each path below a folder, what its SHA-256 may be. It has two while the file is being replaced."""


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def is_unchanged(path: Path, checksums: list[str]) -> bool:
    """A link never counts, since no command writes one."""
    return bool(checksums) and path.is_file() and not path.is_symlink() and checksum(path) in checksums


def read_receipts(folder: Path, command: str, main_name: str | None = None) -> Checksums:
    """What `command` wrote in `folder`: in the export of `main_name`, or in any. A damaged receipt names nothing."""
    found: Checksums = defaultdict(list)
    for path in [_place(folder, main_name)] if main_name else (folder / RECEIPTS).glob("*.json"):
        try:
            receipt = json.loads(path.read_bytes())
            for name, checksums in receipt["files"].items() if receipt["command"] == command else ():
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
