"""The one exception that the command prints as a line, without a traceback."""


class UserError(Exception):
    """An expected failure that the user can put right. The message names the cause."""
