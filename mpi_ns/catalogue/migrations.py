"""Takes this machine's paths out of a catalogue that release 0.1.0 built."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from mpi_ns.catalogue.entry import log_folder
from mpi_ns.catalogue.record import amend_record, read_records

_LOG = re.compile(r"[A-Za-z0-9-]+-[0-9a-f]{8}\.log")
_WORK_FOLDER = re.compile(r"\.[A-Za-z0-9-]+-[0-9a-f]{8}-\w{8}")


def remove_paths(catalogue: Path) -> None:
    """From every scene, also those that are not built again. The logs move to where today's are written."""
    for slug, record in read_records(catalogue).items():
        if not record.place:
            amend_record(catalogue / slug, msgspec.structs.replace(record, place=slug.rpartition("-")[2]))
    if logs := [path for path in catalogue.glob("logs/*") if _LOG.fullmatch(path.name)]:
        (kept := log_folder(catalogue) / "earlier").mkdir(parents=True, exist_ok=True)
        for log in logs:
            shutil.move(log, kept / log.name)
        with suppress(OSError):  # it holds files of the user's too
            (catalogue / "logs").rmdir()
    for path in catalogue.glob(".*"):
        if _WORK_FOLDER.fullmatch(path.name):  # of a build that was killed
            shutil.rmtree(path, ignore_errors=True)
