"""The errors whose messages are written for users."""

from ctxdask.core.messages import redact


class CtxdaskError(Exception):
    """A failure whose message names the cause. The command line prints it without a traceback.

    Examples
    --------
    >>> try:
    ...     ctxdask.table("out", "found", label="cra")
    ... except ctxdask.CtxdaskError as error:
    ...     print(error)
    There is no label 'cra'; did you mean 'car'?
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(CtxdaskError, ValueError):
    """A job file, an argument or one of the user's files cannot be used."""


class ImageError(CtxdaskError):
    """One image cannot be processed. A job records it and goes on."""


class StoreError(CtxdaskError):
    """A store is missing, damaged, in use, or from a newer release."""
