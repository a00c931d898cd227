"""Builds the scenes of a catalogue, on this machine or on a Dask cluster, and lists them on one page."""

from __future__ import annotations

import html
import os
import shlex
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.resources import files
from pathlib import Path
from typing import Any

from core_ns.errors import UserError, plain_cause
from core_ns.system.destination import Destination
from mpi_ns.catalogue.entry import COMMAND, LOGS, Entry, builds_at_once, read_record
from mpi_ns.export.files import PAGE, THUMBNAIL
from mpi_ns.export.migrations import unchanged_index

_CONNECTION_SECONDS = 20

Outcomes = Iterator[tuple[Entry, str | None]]


def build_catalogue(captures: list[Path], folder: Path, workers: int | None, scheduler: str | None, flags: str) -> int:
    """Builds the scenes that are not up to date. Returns the exit status: 1 if any failed."""
    folder = folder.resolve()
    if not captures:
        raise UserError("Name at least one video, folder of photos or posed capture.")
    if workers is not None and workers < 1:
        raise UserError("--workers must be at least 1.")
    try:
        words = tuple(shlex.split(flags.replace("\\", "\\\\") if os.name == "nt" else flags))
    except ValueError as error:
        raise UserError(f"--train-flags cannot be split into words: {error}.") from None
    if folder in (capture.resolve() for capture in captures):
        raise UserError(f"{folder} is one of the captures. Choose another --output-dir.")
    _write_index(folder)
    (folder / LOGS).mkdir(exist_ok=True)
    scenes = list(dict.fromkeys(Entry(capture.resolve(), folder, words) for capture in captures))
    wanted = [scene for scene in scenes if not scene.is_finished()]

    failures = []
    outcomes = _on_cluster(wanted, workers, scheduler) if scheduler else _on_this_machine(wanted, workers)
    for done, (scene, failure) in enumerate(outcomes, 1):
        print(f"[{done}/{len(wanted)}] {'Built' if failure is None else 'Failed'} {scene.capture}", flush=True)
        if failure is not None:
            failures.append(f"{scene.capture}: {failure}")
        _write_index(folder)
    counts = f"{len(wanted) - len(failures)} built, {len(scenes) - len(wanted)} up to date, {len(failures)} failed"
    print(f"{counts}: {folder / PAGE}")
    print(*failures, sep="\n", end="\n" if failures else "")
    return int(bool(failures))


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
        return scene.build(rooms.get(host, 1))


def _write_index(folder: Path) -> None:
    """Writes the page that lists every scene in the folder, also those of earlier builds."""
    records = {path.name: read_record(path) for path in folder.glob("[!.]*")}
    entries = sorted((record["name"], html.escape(slug)) for slug, record in records.items() if record)
    links = "\n".join(
        f'<a href="{slug}/{PAGE}"><img src="{slug}/{THUMBNAIL}" alt="" loading="lazy">{html.escape(name)}</a>'
        for name, slug in entries
    )
    page = (files("mpi_ns.export") / "web" / "catalogue.html").read_text("utf-8").replace("<!-- scenes -->", links)
    with Destination(folder, COMMAND, [PAGE], recognise=unchanged_index).staged() as staging:
        (staging / PAGE).write_bytes(page.encode(errors="replace"))
