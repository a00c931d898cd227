"""Gives each capture its folder in a catalogue: the one that it had, wherever it has moved, or else a new one."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpi_ns.catalogue.record import Record, read_records

_MOST_NAME_LETTERS = 40


def choose_folders(wanted: Sequence[Record], catalogue: Path) -> list[str]:
    """A folder's name for each of the records that the captures' builds would leave."""
    earlier = read_records(catalogue)
    chosen: dict[int, str] = {}
    pairs = (
        (likeness, index, slug)
        for index, record in enumerate(wanted)
        for slug, built in earlier.items()
        if (likeness := _likeness(record, built))
    )
    for _, index, slug in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if index not in chosen and slug not in chosen.values():
            chosen[index] = slug
    for index, record in enumerate(wanted):
        if index not in chosen:
            taken = {*earlier, *chosen.values()}
            chosen[index] = next(slug for slug in _new_folders(record) if slug not in taken)
    return [chosen[index] for index in range(len(wanted))]


def _likeness(record: Record, built: Record) -> tuple[bool, bool, float] | None:
    """None for another scene. The same photos count for more than the same place, which another may have taken."""
    shared = record.capture.shared_photos(built.capture)
    is_same = shared == 1 and record.capture.cameras == built.capture.cameras
    is_in_place = record.place == built.place
    was_moved_and_changed = shared > 0.5 and record.source == built.source
    return (is_same, is_in_place, shared) if is_same or is_in_place or was_moved_and_changed else None


def _new_folders(record: Record) -> Iterator[str]:
    """The digest keeps captures of one name apart. A scene that has moved away may still have the first."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", record.name).strip("-")[:_MOST_NAME_LETTERS] or "scene"
    yield f"{name}-{record.place}"
    yield from (f"{name}-{record.place}-{number}" for number in itertools.count(2))
