"""The one exception that the command turns into a line of text."""


class UserError(Exception):
    """A mistake in the call or in the user's files. The message says where, and how to mend it."""
