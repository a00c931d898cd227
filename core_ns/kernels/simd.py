"""The kernel language as vector instructions. Numba's own vectoriser gives up on scatters and short loops."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from core_ns.kernels import language

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH = 16 if "+avx512f" in _FEATURES else 8

_INT32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_ZEROS = ir.Constant(_VECTOR, None)
_ALIGNMENT = 4


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def _broadcast(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, WIDTH), None))


def _address(builder: Any, array: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(array, [start]), _VECTOR.as_pointer())


def _mask(builder: Any, count: Any) -> Any:
    lane_numbers = ir.Constant(ir.VectorType(_INT32, WIDTH), list(range(WIDTH)))
    return builder.icmp_signed("<", lane_numbers, _broadcast(builder, builder.trunc(count, _INT32)))


def _whole_or_masked(builder: Any, count: Any) -> Any:
    # Masks are slow on processors without AVX-512, so only a last, partial register uses one.
    return builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True)


def _load(builder: Any, array: Any, start: Any, count: Any) -> Any:
    address, result = _address(builder, array, start), cgutils.alloca_once(builder, _VECTOR)
    with _whole_or_masked(builder, count) as (whole, masked):
        with whole:
            builder.store(builder.load(address, align=_ALIGNMENT), result)
        with masked:
            arguments = address, _INT32(_ALIGNMENT), _mask(builder, count), _ZEROS
            builder.store(_call(builder, f"llvm.masked.load.v{WIDTH}f32.p0", _VECTOR, *arguments), result)
    return builder.load(result)


def _store(builder: Any, array: Any, start: Any, count: Any, value: Any) -> None:
    address = _address(builder, array, start)
    with _whole_or_masked(builder, count) as (whole, masked):
        with whole:
            builder.store(value, address, align=_ALIGNMENT)
        with masked:
            arguments = value, address, _INT32(_ALIGNMENT), _mask(builder, count)
            _call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), *arguments)


def _add(builder: Any, array: Any, start: Any, count: Any, value: Any) -> None:
    _store(builder, array, start, count, builder.fadd(_load(builder, array, start, count), value, flags=["contract"]))


def _total(builder: Any, value: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
    return _call(builder, name, ir.FloatType(), ir.FloatType()(-0.0), value, fastmath=["reassoc"])


def _add_total(builder: Any, array: Any, index: Any, value: Any) -> None:
    address = builder.gep(array, [index])
    builder.store(builder.fadd(builder.load(address), _total(builder, value)), address)


def _where_positive(builder: Any, test: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, ir.Constant(test.type, None)), then, otherwise)


def _any_nonzero(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_unordered("!=", value, _ZEROS), ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _prefetch(builder: Any, array: Any, start: Any) -> None:
    address = builder.bitcast(builder.gep(array, [start]), cgutils.voidptr_t)
    read, keep_in_all_caches, data = _INT32(0), _INT32(3), _INT32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep_in_all_caches, data)


def _elementwise(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        suffix = f"v{WIDTH}f32" if value.type == _VECTOR else "f32"
        return _call(builder, f"llvm.{name}.{suffix}", value.type, value)

    return emit


def _define(function: Any, signature: Any, emit: Callable[..., Any]) -> None:
    @lower_builtin(function, *signature.args)
    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if result is None else result


def _define_operator(instruction: str, *functions: Any) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(_broadcast(builder, left), _broadcast(builder, right), flags=["contract"])

    operands = [(_lanes, _lanes), (_lanes, types.float32), (types.float32, _lanes)]
    for function in functions:
        type_callable(function)(lambda _: lambda left, right: _lanes if (left, right) in operands else None)
        for pair in operands:
            _define(function, _lanes(*pair), emit)


_floats, _index = types.CPointer(types.float32), types.int64
_DEFINITIONS: list[tuple[Any, Any, Callable[..., Any]]] = [
    (language.load, _lanes(_floats, _index, _index), _load),
    (language.store, types.void(_floats, _index, _index, _lanes), _store),
    (language.add, types.void(_floats, _index, _index, _lanes), _add),
    (language.add_total, types.void(_floats, _index, _lanes), _add_total),
    (language.total, types.float32(_lanes), _total),
    (language.broadcast, _lanes(types.float32), _broadcast),
    (language.where_positive, _lanes(_lanes, _lanes, _lanes), _where_positive),
    (language.where_positive, types.float32(*[types.float32] * 3), _where_positive),
    (language.any_nonzero, types.boolean(_lanes), _any_nonzero),
    (language.root, _lanes(_lanes), _elementwise("sqrt")),
    (language.round_down, _lanes(_lanes), _elementwise("floor")),
    (language.round_down, types.float32(types.float32), _elementwise("floor")),
    (language.prefetch, types.void(_floats, _index), _prefetch),
]
for _function, _signature, _emit in _DEFINITIONS:
    infer_global(_function)(type(_function.__name__, (ConcreteTemplate,), {"cases": [_signature]}))
    _define(_function, _signature, _emit)
_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)

PRIMITIVES = {function: function for function, _, _ in _DEFINITIONS}
"""Numba now compiles calls of these functions itself, so the binder leaves them as they are."""


def pointer_cast(wanted: tuple[Any, ...]) -> Any:
    """A function that gives a tuple of arguments the `wanted` types, of which pointers arrive as integers."""

    @intrinsic
    def cast(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            elements = [
                builder.inttoptr(value, context.get_value_type(kind)) if isinstance(kind, types.CPointer) else value
                for kind, value in zip(wanted, cgutils.unpack_tuple(builder, values[0]), strict=True)
            ]
            return context.make_tuple(builder, signature.return_type, elements)

        return types.Tuple(wanted)(arguments), emit

    return cast
