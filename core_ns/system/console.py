"""What the commands print."""

from nerfstudio.utils.rich_utils import CONSOLE
from rich.text import Text


def say(message: str) -> None:
    """Print text as it is: paths may hold brackets and colons, and must not be broken across lines."""
    CONSOLE.print(Text(message), soft_wrap=True)
