"""Recognises the unchanged files that release 0.1.0 wrote, which left no receipts."""

import base64
import hashlib
import html
import io
import json
import re
from pathlib import Path

from PIL import Image

from mpi_ns.export.files import DESCRIPTION, IMAGES, PAGE, RECORD, THUMBNAIL

# Of that release's two pages, without what it filled in.
_PAGE_SHA256 = "8ba2b46fda12068c4f084134fc2842fcc9354b6bce1eb898cdcd13331a1769ca"
_INDEX_SHA256 = "8bfb266447c7bf1efc1dce858ef7ddaa3f578ab7d86f35cc89418fba6f370b51"
_DATA = re.compile(rb'(?<=<script type="application/json" id="data">)[^<]*')
_LINK = re.compile(
    r'<a href="([^"/]+)/index.html"><img src="\1/thumbnail.jpg" alt="" loading="lazy">([^<]*)</a>(?:\n(?=<a))?'
)
_THUMBNAIL_SIDE, _START_OF_SCAN = 480, b"\xff\xda"


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def unchanged_export(folder: Path) -> list[str]:
    """The names of an export's unchanged files. Its page holds a copy of every other one to compare with."""
    page = _read(folder / PAGE)
    if hashlib.sha256(_DATA.sub(b"", page, 1)).hexdigest() != _PAGE_SHA256:
        return []
    try:
        data = json.loads(_DATA.findall(page)[0])
        copies = {name: base64.b64decode(address.partition(",")[2]) for name, address in data["images"].items()}
        description = json.dumps(data["description"]).encode()
    except (ValueError, LookupError, TypeError, AttributeError):
        return []
    if _read(folder / DESCRIPTION) not in (description, b""):  # either of the two was edited
        return []
    copies = {name: copy for name, copy in copies.items() if Path(name).parent == Path(IMAGES)}
    return [
        PAGE,
        *(name for name, copy in (copies | {DESCRIPTION: description}).items() if _read(folder / name) == copy),
    ]


def unchanged_entry(folder: Path) -> list[str]:
    """The names of the unchanged files of a catalogue's scene."""
    try:
        record = json.loads(text := _read(folder / RECORD))
        if text != json.dumps(record).encode() or set(record) != {"name", "inputs", "flags", "outputs"}:
            return []
    except (ValueError, TypeError):
        return []
    return [RECORD, *unchanged_export(folder), *[THUMBNAIL] * _is_own_thumbnail(folder)]


def _is_own_thumbnail(folder: Path) -> bool:
    """Whether it has the size that the description asks for and, to the byte, the header of Pillow at quality 85."""
    try:
        blank = Image.new("RGB", json.loads(_read(folder / DESCRIPTION))["view"]["size"])
    except (ValueError, LookupError, TypeError):
        return False
    blank.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    headers = []
    for picture in (blank, blank.rotate(90, expand=True)):
        picture.save(file := io.BytesIO(), "jpeg", quality=85)
        headers.append(file.getvalue().partition(_START_OF_SCAN)[0])
    return _read(folder / THUMBNAIL).partition(_START_OF_SCAN)[0] in headers


def unchanged_index(folder: Path) -> list[str]:
    """The name of a catalogue's page if it is unchanged, so that its links bear the names in the scenes' records."""
    page = _read(folder / PAGE).decode(errors="replace")
    links = _LINK.findall(page)
    if hashlib.sha256(_LINK.sub("", page).encode()).hexdigest() != _INDEX_SHA256:
        return []
    records = (
        (_read(folder / slug / RECORD), json.dumps({"name": html.unescape(label)})[:-1]) for slug, label in links
    )
    return [PAGE] if all(not record or record.startswith(start.encode()) for record, start in records) else []
