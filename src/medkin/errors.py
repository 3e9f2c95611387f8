"""The one exception that stands for a user's mistake."""


class UserError(ValueError):
    """A mistake in a file or an option. The message is one line: what is wrong, where, and the remedy."""
