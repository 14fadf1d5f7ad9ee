"""What a storage error means: a fault of one file, of the storage, or one that may pass."""

import contextlib
import errno
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from ctxdask.core.errors import CtxdaskError
from ctxdask.core.messages import redact

_REFUSALS = (403, 409, 410, 451)  # HTTP statuses of one object; Azure's 409 is an archived blob
_ATTEMPTS = 4
_LASTING_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM, errno.EFBIG}
_BAD_PATH_ERRORS = {errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP}

Result = TypeVar("Result")


class UnreadableError(OSError):
    """One object is forbidden, archived or corrupt, so that trying again will not help."""


def is_file_fault(error: OSError) -> bool:
    """Whether an error is about one file, and not about the storage."""
    own = isinstance(error, FileNotFoundError | PermissionError | UnreadableError)
    return own or error.errno in _BAD_PATH_ERRORS


def as_os_error(error: Exception) -> OSError:
    """Storage clients have errors of their own, and their messages may hold a signed URL."""
    status = getattr(error, "status", None) or getattr(error, "status_code", None)
    forbidden = status in _REFUSALS or str(error).startswith("Forbidden")  # gcsfs has only the word
    if forbidden or isinstance(error, zipfile.BadZipFile | zlib.error | UnicodeEncodeError):
        return UnreadableError(redact(str(error)))
    if not isinstance(error, OSError):
        return OSError(redact(f"{type(error).__name__}: {error}"))
    if redact(str(error)) == str(error):
        return error
    return (FileNotFoundError if isinstance(error, FileNotFoundError) else OSError)(redact(str(error)))


@contextlib.contextmanager
def raising_os_errors() -> Iterator[None]:
    try:
        yield
    except CtxdaskError:
        raise
    except Exception as error:
        raise as_os_error(error) from None


def with_retries(action: Callable[[], Result]) -> Result:
    """Do something that can be repeated, waiting out storage errors that may pass."""
    for attempt in range(_ATTEMPTS - 1):
        try:
            return action()
        except OSError as error:
            if error.errno in _LASTING_ERRORS:
                raise
            time.sleep(2**attempt)
    return action()
