"""Eight floats that numba kernels treat as one value, which becomes one or two SIMD registers.

The search's loops are too short, and too full of maxima, for the compiler to vectorise them itself.
Lanes of one precision take ``+ - * /``, `max` and `min`. Positions count items from the start of a
C-contiguous array of any shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_INDEX = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Lanes({item})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.item).get_value_type(), LANES))


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


def _define(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    def result(first: Any, second: Any) -> Any:
        return first if isinstance(first, _Lanes) and first == second else None

    type_callable(function)(lambda context: result)
    lower_builtin(function, _Lanes, _Lanes)(lambda context, builder, signature, args: emit(builder, *args))


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(max, _larger)
_define(min, _smaller)


def _shuffled(builder: Any, lanes: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.Constant(ir.VectorType(_INDEX, LANES), order))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    vector = context.get_value_type(_Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [args[1]]), vector.as_pointer())


@intrinsic
def _load(typing: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return _Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def _store(typing: Any, array: Any, position: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    return types.none(array, types.intp, _Lanes(array.dtype)), emit


@intrinsic
def _spread(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        empty = ir.Constant(context.get_value_type(signature.return_type), None)
        return _shuffled(builder, builder.insert_element(empty, args[0], _INDEX(0)), [0] * LANES)

    return _Lanes(value)(value), emit


@intrinsic
def _largest(typing: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        folded = args[0]
        for step in (4, 2, 1):
            folded = _larger(builder, folded, _shuffled(builder, folded, [i ^ step for i in range(LANES)]))
        return builder.extract_element(folded, _INDEX(0))

    return lanes.item(lanes), emit


@intrinsic
def _reaching(typing: Any, lanes: Any, floor: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(lanes, lanes), emit


# An intrinsic is called without its first parameter, which a type checker cannot know.
load: Callable[[Any, int], Any] = _load
"""``load(array, position)``: the eight items from there on."""
store: Callable[[Any, int, Any], None] = _store
"""``store(array, position, lanes)``."""
spread: Callable[[Any], Any] = _spread
"""``spread(value)``: the value in every lane."""
largest: Callable[[Any], Any] = _largest
"""``largest(lanes)``: the maximum over the lanes."""
reaching: Callable[[Any, Any], int] = _reaching
"""``reaching(lanes, floor)``: an integer whose bit i says that lane i is at least the floor's."""
