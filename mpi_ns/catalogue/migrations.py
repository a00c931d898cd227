"""Takes this machine's paths out of a catalogue that release 0.1.0 built."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from core_ns.system.console import say
from mpi_ns.catalogue.entry import log_folder
from mpi_ns.catalogue.fingerprint import Fingerprint, digest, place_of, stamp
from mpi_ns.catalogue.record import Record, amend_record, read_records
from mpi_ns.export.files import RECORD
from mpi_ns.export.migrations import unchanged_index

# A web server's logs end in a date, which would pass for a digest.
_LOG = re.compile(r"[A-Za-z0-9-]+-(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}\.log")


def remove_paths(catalogue: Path) -> None:
    """From every scene, also those that are not built again. The logs move to where today's are written."""
    records = {slug: record for slug, record in read_records(catalogue).items() if not record.place}
    if not records and not unchanged_index(catalogue):
        return
    # A scene that failed left a log and no folder.
    logs = [path for path in catalogue.glob("logs/*") if path.stem in records or _LOG.fullmatch(path.name)]
    for slug in {*records, *(log.stem for log in logs)}:
        for work in catalogue.glob(f".{slug}-????????"):  # of a build that was killed
            shutil.rmtree(work, ignore_errors=True)
    if logs:
        (kept := log_folder(catalogue) / "earlier").mkdir(parents=True, exist_ok=True)
        for log in logs:
            shutil.move(log, kept / log.name)
        say(f"Moved the earlier logs, which hold this machine's paths, to {kept}")
        with suppress(OSError):  # it holds files of the user's too
            (catalogue / "logs").rmdir()
    for slug, record in records.items():
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # not of that release
            amend_record(catalogue / slug, _in_digests(catalogue / slug, record))


def _in_digests(folder: Path, record: Record) -> Record:
    """The record with what it takes to know the capture again, in its place or after a move."""
    inputs = {Path(path): found for path, found in json.loads((folder / RECORD).read_bytes())["inputs"].items()}
    place = folder.name.rpartition("-")[2]
    paths = {path for file in inputs for path in (file, *file.parents)}
    source = next((digest(path.name) for path in paths if place_of(path) == place), "")
    stamps = [stamp(file, *found) for file, found in inputs.items() if found]
    return msgspec.structs.replace(record, place=place, source=source, capture=Fingerprint(stamps=stamps))
