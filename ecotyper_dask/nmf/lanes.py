"""A float32 vector type for Numba, in which each lane belongs to one NMF restart.

No operation mixes lanes, so a restart's result does not depend on its neighbours or on the width.
Numba's cache does not see edits to this file: change `passes.py` along with it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

#: One vector register. The processor's features are part of the key of Numba's cache.
LANES = 16 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 8

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [args[1]], inbounds=True)


def _llvm(name: str) -> Callable[..., Any]:
    def call(builder: Any, *args: Any) -> Any:
        shape = ir.FunctionType(_FLOATS, [_FLOATS] * len(args))
        function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, args)

    return call


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The `index`-th vector of a contiguous float32 array whose last axis is the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _vector(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Overwrite the `index`-th vector of an array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _vector), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))

    return _vector(types.float32), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _llvm("fmuladd")(builder, *args)

    return _vector(_vector, _vector, _vector), generate


@intrinsic
def split_binary(_: Any, value: Any) -> Any:
    """(m, e) with value = m * 2**e and m between √½ and √2, for positive values."""
    pair = types.UniTuple(_vector, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        root_half, mantissa_bits = _INTEGERS([0x3F3504F3] * LANES), _INTEGERS([23] * LANES)
        bits = builder.bitcast(args[0], _INTEGERS)
        exponent = builder.ashr(builder.sub(bits, root_half), mantissa_bits)
        mantissa = builder.sub(bits, builder.shl(exponent, mantissa_bits))
        parts = [builder.bitcast(mantissa, _FLOATS), builder.sitofp(exponent, _FLOATS)]
        return context.make_tuple(builder, pair, parts)

    return pair(_vector), generate


def _define(function: Any, emit: Callable[..., Any]) -> None:
    @type_callable(function)
    def infer(_: Any) -> Any:
        return lambda a, b: _vector if a == b == _vector else None

    @lower_builtin(function, _VectorType, _VectorType)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *args)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
