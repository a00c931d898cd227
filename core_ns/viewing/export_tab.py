"""The viewer's Export tab."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from nerfstudio.viewer.control_panel import ControlPanel
from nerfstudio.viewer.export_panel import get_crop_string
from viser import GuiEvent, Icon, ViserServer

from core_ns.viewing.dialogs import command_markdown, reporting_errors, show_dialog
from core_ns.viewing.next_commands import ExportCommand


class ExportTab:
    """A folder for each command, whose button gives its command line. `note` adds a sentence to that."""

    def __init__(
        self,
        server: ViserServer,
        panel: ControlPanel,
        config_path: Path,
        commands: Iterable[ExportCommand],
        note: Callable[[], str],
        wants_subject: Callable[[], bool],
    ) -> None:
        self._wants_subject = wants_subject
        self._gui, self._panel, self._config_path, self._note = server.gui, panel, config_path, note
        self._use_crop = server.gui.add_checkbox("Use Crop", False, hint="The box is set in the Control tab.")
        self._use_crop.on_update(self._set_crop)
        for command in commands:
            with server.gui.add_folder(command.title):
                self._add(command)

    def _set_crop(self, event: GuiEvent) -> None:
        if event.client is not None:  # and not an echo of `follow_crop`
            self._panel.crop_viewport = self._use_crop.value
            self._panel.update_control_panel()

    def follow_crop(self) -> None:
        """Use Crop and the Control tab's switch are one setting."""
        if self._use_crop.value != self._panel.crop_viewport:
            self._use_crop.value = self._panel.crop_viewport

    def _add(self, command: ExportCommand) -> None:
        gui, panel = self._gui, self._panel
        gui.add_markdown(f"<small>{command.about}</small>")
        options = {flag: self._add_option(flag, value) for flag, value in command.options.items()}
        output = gui.add_text("Output", str(command.usual_output), hint="A relative path lies in the run's folder.")

        @gui.add_button("Generate Command", icon=Icon.TERMINAL_2).on_click
        def _(event: GuiEvent) -> None:
            assert event.client is not None
            with reporting_errors(event.client, "There is no command for these settings"):
                words = command.words(self._config_path, Path(output.value) if output.value.strip() else None)
                words += [str(word) for flag, option in options.items() for word in (flag, option.value)]
                if command.takes_crop:
                    crop = get_crop_string(panel.crop_obb, panel.crop_viewport).replace("_", "-")
                    words += [word if word.startswith("--") else _short(float(word)) for word in crop.split()]
                notes = ["This export is not cropped."] * (panel.crop_viewport and not command.takes_crop)
                if self._wants_subject() and command.takes_subject:
                    words.append("--subject")
                elif self._wants_subject():
                    notes.append("This export does not follow Subject Only.")
                show_dialog(event.client, command.title, command_markdown(words, *notes, self._note()))

    def _add_option(self, flag: str, value: int | bool) -> Any:
        label = flag.removeprefix("--").replace("-", " ").capitalize()
        if isinstance(value, bool):
            return self._gui.add_checkbox(label, value)
        return self._gui.add_number(label, value, min=1, step=1)


def _short(number: float) -> str:
    """With no exponent, since a command would take -1e-05 for a flag."""
    return np.format_float_positional(round(number, 5) + 0.0, trim="-")
