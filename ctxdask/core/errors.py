"""The errors that users are meant to read."""

from ctxdask.core.messages import redact


class CtxdaskError(Exception):
    """A failure whose message names the cause; the command line prints it without a traceback."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(CtxdaskError, ValueError):
    """A job file, an argument or one of the user's files cannot be used."""


class ImageError(CtxdaskError):
    """One image cannot be processed. A job records it and goes on."""


class StoreError(CtxdaskError):
    """A store is missing, damaged, in use, or from a newer release."""
