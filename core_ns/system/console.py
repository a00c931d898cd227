"""What the commands print."""

from collections.abc import Iterable, Sequence

from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import track
from rich.text import Text


def say(message: str) -> None:
    """Print text as it is: paths may hold brackets and colons, and must not be broken across lines."""
    # A file's name may hold bytes that are no text, or letters that the terminal lacks.
    printable = message.encode(CONSOLE.encoding, "backslashreplace").decode(CONSOLE.encoding)
    CONSOLE.print(Text(printable), soft_wrap=True)


def progress[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """The items, with a bar that follows the loop over them."""
    return track(items, description, console=CONSOLE)
