"""Recognises the unchanged files that release 0.1.0 wrote, which left no receipts."""

import base64
import hashlib
import html
import json
import re
from pathlib import Path

from mpi_ns.export.files import DESCRIPTION, IMAGES, PAGE, RECORD, THUMBNAIL

# Of that release's two pages, without what it filled in.
_PAGE_SHA256 = "8ba2b46fda12068c4f084134fc2842fcc9354b6bce1eb898cdcd13331a1769ca"
_INDEX_SHA256 = "8bfb266447c7bf1efc1dce858ef7ddaa3f578ab7d86f35cc89418fba6f370b51"
_DATA = re.compile(rb'(?<=<script type="application/json" id="data">)[^<]*')
_LINK = re.compile(
    r'<a href="([^"/]+)/index.html"><img src="\1/thumbnail.jpg" alt="" loading="lazy">([^<]*)</a>(?:\n(?=<a))?'
)
_CLOCK_SECONDS = 1


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def unchanged_export(folder: Path) -> list[str]:
    """The page holds a copy of every other file, which tells whether that was changed."""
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
    """A catalogue's scene. Its thumbnail was written between its page and its record."""
    try:
        record = json.loads(text := _read(folder / RECORD))
        if text != json.dumps(record).encode() or set(record) != {"name", "inputs", "flags", "outputs"}:
            return []
    except (ValueError, TypeError):
        return []
    names = [RECORD, *unchanged_export(folder)]
    if (thumbnail := folder / THUMBNAIL).is_file():
        last = (folder / RECORD).stat().st_mtime
        first = min((folder / name).stat().st_mtime for name in names)
        if first - _CLOCK_SECONDS <= thumbnail.stat().st_mtime <= last + _CLOCK_SECONDS:
            names.append(THUMBNAIL)
    return names


def unchanged_index(folder: Path) -> list[str]:
    """A catalogue's page, whose links bear the names in their scenes' records."""
    page = _read(folder / PAGE).decode(errors="replace")
    links = _LINK.findall(page)
    if hashlib.sha256(_LINK.sub("", page).encode()).hexdigest() != _INDEX_SHA256:
        return []
    records = (
        (_read(folder / slug / RECORD), json.dumps({"name": html.unescape(label)})[:-1]) for slug, label in links
    )
    return [PAGE] if all(not record or record.startswith(start.encode()) for record, start in records) else []
