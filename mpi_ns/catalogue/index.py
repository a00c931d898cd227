"""The page that lists a catalogue's scenes."""

import html
import unicodedata
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from core_ns.capture.files import natural_key
from core_ns.system.destination import Destination
from mpi_ns.catalogue.record import COMMAND, read_records
from mpi_ns.export.files import PAGE, THUMBNAIL
from mpi_ns.export.migrations import unchanged_index


def write_index(folder: Path) -> None:
    """Lists every scene in the folder, also those of earlier builds."""
    scenes = sorted(read_records(folder).items(), key=lambda scene: _order(scene[1].name))
    links = "\n".join(_link(quote(slug, errors="surrogateescape"), record.name) for slug, record in scenes)
    page = (files("mpi_ns.export") / "web" / "catalogue.html").read_text("utf-8").replace("<!-- scenes -->", links)
    with Destination(folder, COMMAND, [PAGE], recognise=unchanged_index).staged() as staging:
        (staging / PAGE).write_bytes(page.encode(errors="replace"))


def _link(address: str, name: str) -> str:
    return f'<a href="{address}/{PAGE}"><img src="{address}/{THUMBNAIL}" alt="" loading="lazy">{html.escape(name)}</a>'


def _order(name: str) -> list[str | int]:
    """As people sort: whatever the case and the accents, and numbers by their value."""
    letters = (letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return natural_key(Path("".join(letters)))
