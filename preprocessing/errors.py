"""The one exception that a user is meant to see."""


class InputError(Exception):
    """A mistake in a user's files or settings.

    The message says what is wrong, where, and what to do. Commands print it and exit with status 2.
    """
