"""The error for a user's mistake."""


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the cause and the remedy."""
