"""What the user sees: messages and progress bars, from the first process alone."""

import os
import re
import sys
from collections.abc import Iterable, Iterator

from rich.console import Console, ConsoleRenderable
from rich.progress import track
from rich.segment import Segments

# What a terminal would obey or cannot show: control codes, marks that reorder text, and bytes that are not UTF-8.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# Labels and paths are the user's text, so nothing printed is read as markup.
console = Console(
    markup=False, highlight=False, emoji=False, soft_wrap=True, width=None if sys.stdout.isatty() else 200
)


def is_first_process() -> bool:
    """Whether this is rank 0 under torchrun, SLURM or Lightning's own launcher, or the only process."""
    if "RANK" in os.environ:
        return os.environ["RANK"] == "0"
    return all(os.environ.get(name, "0") == "0" for name in ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def printable(text: str) -> str:
    return UNPRINTABLE.sub("\ufffd", text)


def say(*messages: str | ConsoleRenderable) -> None:
    for message in messages if is_first_process() else ():
        if isinstance(message, str):
            console.print(printable(message))
        else:
            console.print(Segments(part._replace(text=printable(part.text)) for part in console.render(message)))


def progress[T](steps: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `steps` under a progress bar, which shows on a terminal and clears itself."""
    hidden = not (is_first_process() and sys.stderr.isatty())
    yield from steps if hidden else track(steps, description, total, console=Console(stderr=True), transient=True)


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
