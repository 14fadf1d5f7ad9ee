"""Functions that exist only inside the kernels that call them."""

from typing import cast

from numba.extending import register_jitable

from ctxdask.core.jit import Function


def inlined(function: Function) -> Function:
    """Compile into each calling kernel, with no entry point of its own. From Python it is plain Python.

    It cannot allocate, and so passes arrays on without counting references.
    """
    return cast(Function, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))
