"""The viewer's checkbox Subject Only."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from nerfstudio.models.base_model import Model
from viser import GuiEvent, ViserServer

from core_ns.viewing.dialogs import reporting_errors

ModelSource = Callable[[], Model]


class SubjectSwitch:
    """Finds the subject anew each time it is ticked, since training may have gone on.

    Args:
        server: Whose current tab gets the checkbox.
        isolate: Finds the subject, and returns what gives a model that draws only that.
        turn: Holds the model for the length of a block.
        redraw: Called after a change.
    """

    def __init__(
        self,
        server: ViserServer,
        isolate: Callable[[], ModelSource],
        turn: Callable[[], AbstractContextManager[None]],
        redraw: Callable[[], None],
    ) -> None:
        self.source: ModelSource | None = None
        """While the box is ticked."""
        hint = "Only the object that the cameras circle, without its ground. The Export tab then adds --subject."
        checkbox = server.gui.add_checkbox("Subject Only", False, hint=hint)

        @checkbox.on_update
        def _(event: GuiEvent) -> None:
            if event.client is None:  # an echo of the correction below
                return
            with turn():
                with reporting_errors(event.client, "The subject cannot be shown alone"):
                    self.source = (self.source or isolate()) if checkbox.value else None
                if checkbox.value and self.source is None:
                    checkbox.value = False
                elif not checkbox.value:  # also if it was unticked during the search
                    self.source = None
            redraw()
