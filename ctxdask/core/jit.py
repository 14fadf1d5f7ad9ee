"""numba's options, set once for every kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    # Serial and nogil, because parallel=True aborts the process when two threads call it.
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the installation nor the home folder is writable
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile with exact IEEE arithmetic. The cache misses edits to a callee in another file."""
    return _compile(function)


def fast_kernel(function: Function) -> Function:
    """Compile with reordered arithmetic, so that sums vectorise. Inputs must be finite."""
    return _compile(function, fastmath=True)


def inlined(function: Function) -> Function:
    """Compile into each calling kernel, with no entry point of its own. From Python it is plain Python."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


@intrinsic
def _data_pointer(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(signature.args[0])(context, builder, args[0]).data

    return numba.types.CPointer(array.dtype)(array), emit


@inlined
def borrowed(array: np.ndarray) -> np.ndarray:
    """A view of a C-contiguous array that inlined calls pass on without atomic reference counting.

    It does not keep the array alive. So borrow only a kernel's own arguments, and never return the view.
    """
    return numba.carray(_data_pointer(array), array.shape)  # type: ignore[call-arg]
