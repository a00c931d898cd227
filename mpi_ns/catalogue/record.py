"""What a scene's folder says of its build. It is published with the site, so it holds no path."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

import msgspec

from core_ns.system.files import atomic_write
from core_ns.system.receipts import checksum, is_unchanged, read_receipts, write_receipt
from mpi_ns.catalogue.fingerprint import Fingerprint
from mpi_ns.export.files import RECORD
from mpi_ns.export.migrations import unchanged_entry

COMMAND = "ns-mpi build"


class Record(msgspec.Struct, frozen=True):
    name: str
    outputs: list[str]
    """The files in the scene's folder."""
    place: str = ""
    """A digest of the capture's path."""
    source: str = ""
    """A digest of that path's last part."""
    settings: str = ""
    """A digest of the flags, which may hold paths."""
    capture: Fingerprint = msgspec.field(default_factory=Fingerprint)


def read_record(folder: Path) -> Record | None:
    """What a finished build left in a scene's folder, or None if the folder is no such one."""
    try:
        return msgspec.convert(json.loads((folder / RECORD).read_bytes()), Record)
    except (OSError, ValueError, msgspec.ValidationError):
        return None


def read_records(catalogue: Path) -> dict[str, Record]:
    """Those of all scenes in the catalogue, by their folders' names."""
    return {path.name: record for path in sorted(catalogue.glob("[!.]*")) if (record := read_record(path))}


def encode_record(record: Record) -> bytes:
    """Through `json`, which also takes a name that is not valid Unicode."""
    return json.dumps(msgspec.to_builtins(record)).encode()


def amend_record(folder: Path, record: Record) -> None:
    """Replaces the record alone, unless the user has changed it."""
    known = read_receipts(folder, COMMAND, RECORD) or {
        name: [checksum(folder / name)] for name in unchanged_entry(folder)
    }
    if is_unchanged(folder / RECORD, known.get(RECORD, [])):
        content = encode_record(record)
        write_receipt(folder, COMMAND, RECORD, known | {RECORD: [*known[RECORD], hashlib.sha256(content).hexdigest()]})
        with atomic_write(folder / RECORD) as file:
            file.write(content)
