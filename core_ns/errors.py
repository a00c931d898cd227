"""The error that users are meant to read."""


class UserError(SystemExit):
    """A problem that the user can mend.

    nerfstudio's commands catch nothing, so this is a `SystemExit`: Python prints the message with no traceback
    and exits with status 1.
    """

    def __init__(self, message: str) -> None:
        super().__init__(f"Error: {message}")
