"""SIMD vectors for numba kernels: eight floats, or sixteen int16, as one value.

The search's loops are too short, and take too many maxima, for the compiler to vectorise them itself.
Vectors of one type support ``+``, ``-``, `max` and `min`, and float vectors also ``*``.
Positions are flat indexes into a C-contiguous array of any shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ctxdask.core.jit import inlined

LANES, SHORT_LANES = 8, 16
_INDEX = ir.IntType(32)
_instruction: Any = intrinsic  # callers leave out the first parameter, which a type checker cannot know


class _Lanes(types.Type):
    def __init__(self, item: Any) -> None:
        self.item, self.count = item, SHORT_LANES if item == types.int16 else LANES
        super().__init__(f"Lanes({item})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        item = manager.lookup(lanes.item).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(item, lanes.count))


def _is_integer(lanes: Any) -> bool:
    return isinstance(lanes.type.element, ir.IntType)


def _compare(builder: Any, sign: str, first: Any, second: Any) -> Any:
    return (builder.icmp_signed if _is_integer(first) else builder.fcmp_ordered)(sign, first, second)


def _plus(builder: Any, first: Any, second: Any) -> Any:
    return (builder.add if _is_integer(first) else builder.fadd)(first, second)


def _minus(builder: Any, first: Any, second: Any) -> Any:
    return (builder.sub if _is_integer(first) else builder.fsub)(first, second)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(_compare(builder, ">", first, second), first, second)


def _smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(_compare(builder, "<", first, second), first, second)


def _define(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    def result(first: Any, second: Any) -> Any:
        return first if isinstance(first, _Lanes) and first == second else None

    type_callable(function)(lambda context: result)
    lower_builtin(function, _Lanes, _Lanes)(lambda context, builder, signature, args: emit(builder, *args))


_define(operator.add, _plus)
_define(operator.sub, _minus)
_define(operator.mul, ir.IRBuilder.fmul)
_define(max, _larger)
_define(min, _smaller)


def _shuffled(builder: Any, lanes: Any, order: list[int]) -> Any:
    """Lane i is the old lane order[i], or zero where that is one past the last."""
    return builder.shuffle_vector(
        lanes, ir.Constant(lanes.type, None), ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    )


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), None)
    return _shuffled(builder, builder.insert_element(empty, value, _INDEX(0)), [0] * count)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    vector = context.get_value_type(_Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [args[1]]), vector.as_pointer())


@_instruction
def load(typing: Any, array: Any, position: Any) -> Any:
    """The vector that starts at `position`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return _Lanes(array.dtype)(array, types.intp), emit


@_instruction
def masked_load(typing: Any, array: Any, position: Any, count: Any) -> Any:
    """At most `count` floats from `position` on, then zeros. It never reads past the end of the array, which
    must not be empty.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        zeros = ir.Constant(context.get_value_type(signature.return_type), None)
        address, left = _address(context, builder, signature, args), builder.sub(array.nitems, args[1])
        with builder.goto_entry_block():  # only there does the compiler turn it into a register
            result = builder.alloca(zeros.type)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (fits, ends):
            with fits:
                builder.store(builder.load(address, align=1), result)
            with ends:
                items = zeros
                for lane in map(left.type, range(LANES)):
                    exists = builder.icmp_signed("<", lane, left)
                    position = builder.select(exists, builder.add(args[1], lane), left.type(0))
                    item = builder.load(builder.gep(array.data, [position]))
                    items = builder.select(exists, builder.insert_element(items, item, lane), items)
                builder.store(items, result)
        with builder.if_then(builder.icmp_signed("<", args[2], left.type(LANES)), likely=False):
            steps = ir.Constant(ir.VectorType(left.type, LANES), list(range(LANES)))
            wanted = builder.icmp_signed("<", steps, _broadcast(builder, args[2], LANES))
            builder.store(builder.select(wanted, builder.load(result), zeros), result)
        return builder.load(result)

    return _Lanes(array.dtype)(array, types.intp, types.intp), emit


@_instruction
def store(typing: Any, array: Any, position: Any, lanes: Any) -> Any:
    """Write a vector at `position`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    return types.none(array, types.intp, _Lanes(array.dtype)), emit


@_instruction
def broadcast(typing: Any, value: Any) -> Any:
    """The value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[0], signature.return_type.count)

    return _Lanes(value)(value), emit


@_instruction
def fma(typing: Any, lanes: Any, first: Any, second: Any) -> Any:
    """``lanes + first * second``, as one instruction where the processor has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.fmul(*args[1:], flags=["contract"]), flags=["contract"])

    return lanes(lanes, lanes, lanes), emit


@_instruction
def extract(typing: Any, lanes: Any, lane: Any) -> Any:
    """The value in one lane."""
    return lanes.item(lanes, types.intp), lambda _, builder, signature, args: builder.extract_element(*args)


def _reduction(combine: Callable[..., Any]) -> Any:
    @_instruction
    def fold(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            folded = args[0]
            while half := folded.type.count // 2:
                halves = (_shuffled(builder, folded, list(range(first, first + half))) for first in (0, half))
                folded = combine(builder, *halves)
            return builder.extract_element(folded, _INDEX(0))

        return lanes.item(lanes), emit

    return fold


@_instruction
def mask_ge(typing: Any, lanes: Any, floor: Any) -> Any:
    """A bit mask in which bit i is set if lane i of `lanes` is at least that of `floor`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(_compare(builder, ">=", *args), ir.IntType(lanes.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(lanes, lanes), emit


@_instruction
def prefix_sum(typing: Any, lanes: Any, before: Any) -> Any:
    """The cumulative sum of the lanes, plus the last lane of `before`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        for step in (1, 2, 4):  # each upper half of a run adds the end of its lower half
            order = [i // step * step - 1 if i & step else LANES for i in range(LANES)]
            total = _plus(builder, total, _shuffled(builder, total, order))
        return _plus(builder, total, _shuffled(builder, args[1], [LANES - 1] * LANES))

    return lanes(lanes, lanes), emit


@_instruction
def store_truncated(typing: Any, array: Any, position: Any, lanes: Any) -> Any:
    """Store floats in an array of integers, cut towards zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_value_type(array.dtype), lanes.count)
        address = builder.bitcast(_address(context, builder, signature, args), vector.as_pointer())
        builder.store(builder.fptosi(args[2], vector), address, align=1)

    return types.none(array, types.intp, lanes), emit


reduce_max = _reduction(_larger)  # the maximum over the lanes
reduce_add = _reduction(_plus)  # their sum


@inlined
def padded(count: int, step: int) -> int:
    """`count` rounded up to a multiple of `step`."""
    return (count + step - 1) // step * step
