"""A numba type for 512 bits in vector registers, with `&`, `|`, `^`, `~`, and `+` word by word.

Numba does not vectorise a loop as short as eight words. LLVM splits these blocks to suit any processor.
Numba's cache does not notice changes to this file, so delete the `__pycache__` beside it after one.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, overload, register_model

WORDS = 8
intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic
"""Its own annotations count the typing context as an argument of each call."""


class _Block(numba.types.Type):
    """Numba finds a type's layout by its class."""


_BLOCK, _ROWS = _Block("bit_block"), numba.uint64[:, ::1]
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, WORDS)
register_model(_Block)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def aligned(*shape: int) -> np.ndarray:
    """Zeros [*shape, WORDS] uint64, with each block in one cache line."""
    size = WORDS * int(np.prod(shape))
    spare = np.zeros(size + WORDS, np.uint64)
    first = -spare.ctypes.data // spare.itemsize % WORDS
    return spare[first : first + size].reshape(*shape, WORDS)


@intrinsic
def load(_: Any, rows: Any, row: Any) -> Any:
    """A row of a uint64 array [·, WORDS]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, *args), align=8)

    return _BLOCK(_ROWS, numba.intp), emit


@intrinsic
def store(_: Any, rows: Any, row: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, *args[:2]), align=8)

    return numba.void(_ROWS, numba.intp, _BLOCK), emit


@intrinsic
def filled(_: Any, bit: Any) -> Any:
    """All ones or all zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), builder.sext(args[0], _WORD), _WORD(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WORDS)(None))

    return _BLOCK(numba.boolean), emit


@intrinsic
def count(_: Any, block: Any) -> Any:
    """The ones in each word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "ctpop", _VECTOR, args[0])

    return _BLOCK(_BLOCK), emit


@intrinsic
def sum_words(_: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.add", _WORD, args[0])

    return numba.int64(_BLOCK), emit


@intrinsic
def has_any(_: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("!=", _call(builder, "vector.reduce.or", _WORD, args[0]), _WORD(0))

    return numba.boolean(_BLOCK), emit


@intrinsic
def bit_length(_: Any, number: Any) -> Any:
    """As `int.bit_length`, which numba does not offer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(_WORD(64), builder.ctlz(args[0], cgutils.false_bit))

    return numba.int64(numba.int64), emit


def _address(context: Any, builder: Any, rows: Any, row: Any) -> Any:
    first = builder.bitcast(context.make_array(_ROWS)(context, builder, rows).data, _VECTOR.as_pointer())
    return builder.gep(first, [row])


def _call(builder: Any, name: str, result: Any, vector: Any) -> Any:
    kind = ir.FunctionType(result, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WORDS}i64"), [vector])


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _BLOCK(_BLOCK, _BLOCK), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _BLOCK else None)


_define(operator.add, "add")
_define(operator.iadd, "add")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
overload(operator.invert)(lambda a: (lambda a: a ^ filled(True)) if a == _BLOCK else None)
