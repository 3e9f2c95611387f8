"""The one exception that stands for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in a file or an option. The message is one line: what is wrong, where, and the remedy."""


def nearest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else lists them."""
    names = sorted(choices)
    close = get_close_matches(name, names, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(names)}."
