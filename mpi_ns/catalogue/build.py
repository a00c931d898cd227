"""Builds the scenes of a catalogue, on this machine or on a Dask cluster, and lists them on one page."""

from __future__ import annotations

import os
import shlex
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from core_ns.errors import UserError, plain_cause
from core_ns.runs.checkpoint import absolute
from core_ns.system.console import say
from core_ns.system.media import is_video, scene_name
from core_ns.system.receipts import read_receipts
from mpi_ns.catalogue.entry import Entry, builds_at_once
from mpi_ns.catalogue.fingerprint import Fingerprint, digest, is_stray, place_of
from mpi_ns.catalogue.index import write_index
from mpi_ns.catalogue.matching import choose_folders
from mpi_ns.catalogue.migrations import remove_paths
from mpi_ns.catalogue.record import COMMAND, Record, read_records
from mpi_ns.export.files import PAGE

_CONNECTION_SECONDS = 20

Outcomes = Iterator[tuple[Entry, str | None]]


def build_catalogue(captures: list[Path], folder: Path, workers: int | None, scheduler: str | None, flags: str) -> int:
    """Builds the scenes that are not up to date. Returns the exit status: 1 if any failed."""
    folder = folder.resolve()
    if workers is not None and workers < 1:
        raise UserError("--workers must be at least 1.")
    try:
        words = tuple(shlex.split(flags.replace("\\", "\\\\") if os.name == "nt" else flags))
    except ValueError as error:
        raise UserError(f"--train-flags cannot be split into words: {error}.") from None
    named = _named_captures(captures, folder)
    remove_paths(folder)
    write_index(folder)
    scenes, wanted = _entries(named, folder, words), []
    for scene in scenes:
        if scene.is_finished():
            scene.note_place()
        else:
            wanted.append(scene)

    failures = []
    outcomes = _on_cluster(wanted, workers, scheduler) if scheduler else _on_this_machine(wanted, workers)
    for done, (scene, failure) in enumerate(outcomes, 1):
        say(f"[{done}/{len(wanted)}] {'Built' if failure is None else 'Failed'} {scene.label}")
        if failure is not None:
            failures.append(f"{scene.label}: {failure}")
        write_index(folder)
    counts = f"{len(wanted) - len(failures)} built, {len(scenes) - len(wanted)} up to date, {len(failures)} failed"
    say("\n".join([f"{counts}: {folder / PAGE}", *failures]))
    return int(bool(failures))


def _named_captures(paths: list[Path], folder: Path) -> dict[Path, Path]:
    """For each capture with its links resolved, the first path that named it. What else `*` matches is left out."""
    named: dict[Path, Path] = {}
    for path in map(absolute, paths):
        capture = Path(os.path.realpath(path))
        if capture == folder and not _is_site(folder):
            raise UserError(f"{folder} is one of the captures. Choose another --output-dir.")
        if is_stray(capture):
            say(f"Skipped {path}: it is neither a folder, a video nor a file of poses.")
        elif capture != folder:
            # A link to a video is named as a video is, whatever it ends in.
            is_bare_link = is_video(capture) and not is_video(path)
            named.setdefault(capture, path.with_name(path.name + capture.suffix) if is_bare_link else path)
    if not named:
        raise UserError("Name at least one video, folder of photos or posed capture.")
    return named


def _is_site(folder: Path) -> bool:
    """Whether it is empty or an earlier build wrote in it, even one that finished no scene."""
    is_empty = folder.is_dir() and not any(folder.iterdir())
    return is_empty or bool(read_receipts(folder, COMMAND) or read_records(folder))


def _entries(named: dict[Path, Path], folder: Path, flags: tuple[str, ...]) -> list[Entry]:
    records = [
        Record(
            name=scene_name(label),
            outputs=[],
            place=place_of(capture),
            source=digest(label.name),
            settings=digest(flags),
            capture=Fingerprint.of(capture, is_llff="llff-data" in flags),
        )
        for capture, label in named.items()
    ]
    return [
        Entry(capture, label, folder / slug, flags, record)
        for (capture, label), slug, record in zip(named.items(), choose_folders(records, folder), records, strict=True)
    ]


def _outcome(future: Any) -> str | None:
    error = future.exception()
    return future.result() if error is None else plain_cause(error) or f"{type(error).__name__}: {error}"


def _on_this_machine(scenes: list[Entry], workers: int | None) -> Outcomes:
    at_once = max(min(builds_at_once(workers), len(scenes)), 1)
    pool = ThreadPoolExecutor(at_once)
    try:
        futures = {pool.submit(scene.build, at_once): scene for scene in scenes}
        yield from ((futures[future], _outcome(future)) for future in as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would only move on to the next scene


def _on_cluster(scenes: list[Entry], workers: int | None, address: str) -> Outcomes:
    try:
        import distributed
    except ImportError as error:
        raise UserError("--scheduler needs one more package: pip install distributed") from error
    try:
        client = distributed.Client(address, timeout=_CONNECTION_SECONDS)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        # Asked before any build takes memory.
        rooms = dict(client.run(_room, workers, on_error="ignore").values())
        rooms = {host: min(room, len(scenes)) for host, room in rooms.items()}
        futures = {client.submit(_build_in_turn, scene, rooms, client.id, pure=False): scene for scene in scenes}
        yield from ((futures[future], _outcome(future)) for future in distributed.as_completed(futures))


def _room(workers: int | None) -> tuple[str, int]:
    return socket.gethostname(), builds_at_once(workers)


def _build_in_turn(scene: Entry, rooms: dict[str, int], run: str) -> str | None:
    """Dask starts a task on every thread, so one machine's workers share its room. A latecomer has room for one."""
    from distributed import Semaphore

    host = socket.gethostname()
    with Semaphore(rooms.get(host, 1), f"{run} {host}"):
        failure = scene.build(rooms.get(host, 1))
    return failure and f"on {host}, {failure}"
