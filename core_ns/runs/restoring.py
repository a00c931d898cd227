"""Gives a config what a checkpoint holds beside the model: its capture, and its settings as they were resolved."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from core_ns.dataparser import DEMO_DATA, photo_folder
from core_ns.errors import UserError
from core_ns.runs import migrations
from core_ns.runs.checkpoint import absolute, read_checkpoint, require_entries
from core_ns.runs.saved_capture import SavedCapture, photos_needed
from core_ns.runs.settings import set_setting


def read_run(source: Path) -> dict[str, Any]:
    """The checkpoint at `source`, with all of today's entries on the run."""
    checkpoint = read_checkpoint(source)
    if migrations.is_format_1(checkpoint):
        migrations.add_missing_entries(checkpoint, source.parent.parent)
    migrations.merge_second_moments(checkpoint)
    require_entries(checkpoint, "data_from_run", "first_plan", "restart_step")
    return checkpoint


def attach_capture(config: Any, checkpoint: dict[str, Any], source: Path, data: Path | None) -> None:
    """Makes the config's pipeline use the capture of the checkpoint read from `source`.

    A capture that is named by `data` is checked at once. Any other is looked for when its photos are first needed.
    """
    state, datamanager = checkpoint["pipeline"], config.pipeline.datamanager
    require_entries(state, "capture")
    places = [absolute(data)] if data else _places(config, checkpoint, source)
    if migrations.is_format_1(checkpoint):
        datamanager.data = place = next((place for place in places if place.exists()), places[0])
        try:
            if place != DEMO_DATA and not place.exists():
                raise UserError(f"{place} does not exist.")
            capture: Any = migrations.CaptureOfFormat1(state["capture"], replace(datamanager.dataparser, data=place))
        except UserError as fault:
            raise photos_needed(str(fault)) from None
        resolved = migrations.resolved_settings(checkpoint, capture)
    else:
        require_entries(state, "resolved")
        capture = SavedCapture(state["capture"], places, partial(photo_folder, datamanager.dataparser))
        datamanager.data, resolved = places[0], state["resolved"]
        if data:
            capture.find_photos()
    datamanager.saved_capture = capture
    config.experiment_name = config.experiment_name or checkpoint["experiment"]
    for name, value in resolved.items():
        set_setting(config, name, value)


def _places(config: Any, checkpoint: dict[str, Any], source: Path) -> list[Path]:
    """Where config.yml says that the capture is, where it was, and where it is if it has moved along with the run."""
    if checkpoint["data"] is None:
        return [DEMO_DATA]
    way = checkpoint["data_from_run"]
    places = config.pipeline.datamanager.data, config.data, checkpoint["data"], way and source.parent.parent / way
    return list(dict.fromkeys(absolute(Path(place)) for place in places if place))
