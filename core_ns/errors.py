"""The error that users are meant to read."""


class UserError(SystemExit):
    """A problem that the user can mend.

    nerfstudio's commands catch nothing, so this is a `SystemExit`: Python prints the message with no traceback
    and exits with status 1.
    """

    def __init__(self, message: str) -> None:
        super().__init__(f"Error: {message}")


def nothing_to_export(is_cropped: bool) -> UserError:
    place = "the box that was asked for, which is in the model's frame" if is_cropped else "the scene"
    return UserError(f"The training views show no surface in {place}, so there is nothing to export.")
