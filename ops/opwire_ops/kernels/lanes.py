"""Lanes: several numbers that a kernel computes on as one value. LLVM spreads them over vector registers.

Left to itself, LLVM keeps a row's totals in memory, and runs a long formula on too few values at a time to hide its
latency. The operators and functions here take lanes and single numbers alike; a number is repeated in every lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from opwire_ops.kernels.intrinsics import intrinsic

# Four vector registers of float64, or two of float32: enough work at once to hide the latency of a long formula.
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16

_INT32 = ir.IntType(32)
_FLOATS = (types.float32, types.float64)
_Emit = Callable[..., Any]  # from a builder, the operands' Numba number type and their LLVM values, to the result


class Lanes(types.Type):  # type: ignore[misc]
    """The Numba type of `count` numbers of one `dtype`, held as one vector."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba to represent `Lanes` as an LLVM vector."""

    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def shaped(dtype: Any, *likes: Any) -> Any:
    """`dtype` as lanes if any of the types `likes` is lanes, with the same count, and otherwise `dtype` itself."""
    return next((Lanes(dtype, like.count) for like in likes if isinstance(like, Lanes)), dtype)


def converted(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit the conversion of `value` from the type `source` to the type `target`."""
    if not isinstance(target, Lanes):
        return context.cast(builder, value, source, target)
    vector = context.get_value_type(target)
    if not isinstance(source, Lanes):
        first = builder.insert_element(vector(None), context.cast(builder, value, source, target.dtype), _INT32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT32, target.count)(None))
    if value.type == vector:
        return value
    old, new = source.dtype, target.dtype
    widens = new.bitwidth > old.bitwidth
    if isinstance(old, types.Float):
        return (builder.fpext if widens else builder.fptrunc)(value, vector)
    if isinstance(new, types.Float):
        return (builder.sitofp if old.signed else builder.uitofp)(value, vector)
    return (builder.trunc if not widens else builder.sext if old.signed else builder.zext)(value, vector)


def _number(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, Lanes) else types.unliteral(kind)


def _common(kinds: Sequence[Any]) -> Any:
    """Float32 if all the lanes among `kinds` are, or else float64 if any is a float, or else the first one's type."""
    if {kind.dtype for kind in kinds if isinstance(kind, Lanes)} == {types.float32}:
        return types.float32
    numbers = list(map(_number, kinds))
    return types.float64 if any(isinstance(number, types.Float) for number in numbers) else numbers[0]


def _lowered(emit: _Emit) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = _common(signature.args)
        target = shaped(number, *signature.args)
        operands = [converted(context, builder, *each, target) for each in zip(args, signature.args, strict=True)]
        return emit(builder, number, *operands)

    return lower


def _define(functions: Sequence[Callable[..., Any]], emit: _Emit, result: Any = None) -> None:
    """Extend Python's own `functions` of two numbers to lanes."""

    def typer(a: Any, b: Any) -> Any:
        return shaped(result or _common([a, b]), a, b) if Lanes in (type(a), type(b)) else None

    for function in functions:
        type_callable(function)(lambda _: typer)
        for operands in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
            lower_builtin(function, *operands)(_lowered(emit))


def _instruction(on_floats: str, on_integers: str) -> _Emit:
    return lambda builder, number, a, b: getattr(builder, on_floats if number in _FLOATS else on_integers)(a, b)


def _comparison(symbol: str) -> _Emit:
    def emit(builder: Any, number: Any, a: Any, b: Any) -> Any:
        if number in _FLOATS:
            return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
        return (builder.icmp_signed if number.signed else builder.icmp_unsigned)(symbol, a, b)

    return emit


def _choice(symbol: str) -> _Emit:
    return lambda builder, number, a, b: builder.select(_comparison(symbol)(builder, number, b, a), b, a)


_define([operator.add, operator.iadd], _instruction("fadd", "add"))
_define([operator.sub], _instruction("fsub", "sub"))
_define([operator.mul], _instruction("fmul", "mul"))
_define([operator.truediv], lambda builder, _, a, b: builder.fdiv(a, b))
_define([operator.and_], lambda builder, _, a, b: builder.and_(a, b))
_define([operator.or_], lambda builder, _, a, b: builder.or_(a, b))
_define([operator.lshift], lambda builder, _, a, b: builder.shl(a, b))
_define([operator.rshift], lambda builder, number, a, b: (builder.ashr if number.signed else builder.lshr)(a, b))
_define([operator.lt], _comparison("<"), types.boolean)
_define([operator.gt], _comparison(">"), types.boolean)
_define([operator.ge], _comparison(">="), types.boolean)
_define([operator.eq], _comparison("=="), types.boolean)
_define([operator.ne], _comparison("!="), types.boolean)
_define([min], _choice("<"))
_define([max], _choice(">"))


def llvm_name(kind: Any) -> str:
    """What LLVM calls a float type, or lanes of one, in the names of its functions."""
    return f"v{kind.count}f{kind.dtype.bitwidth}" if isinstance(kind, Lanes) else f"f{kind.bitwidth}"


def call_llvm(builder: Any, name: str, result: Any, args: Sequence[Any], **options: Any) -> Any:
    """Emit a call of one of LLVM's own functions. `result` is an LLVM type."""
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), args, **options)


def _float_function(name: str, *kinds: Any) -> Any:
    """The signature and the code of one of LLVM's functions of floats."""
    result = shaped(_common(kinds), *kinds)

    def emit(builder: Any, _: Any, *args: Any) -> Any:
        return call_llvm(builder, f"{name}.{llvm_name(result)}", args[0].type, args)

    return result(*kinds), _lowered(emit)


magnitude = intrinsic(lambda _, x: _float_function("fabs", x))
nearest_whole = intrinsic(lambda _, x: _float_function("rint", x))
square_root = intrinsic(lambda _, x: _float_function("sqrt", x))
with_sign = intrinsic(lambda _, x, sign: _float_function("copysign", x, sign))
multiply_add = intrinsic(lambda _, a, b, c: _float_function("fmuladd", a, b, c))  # fused where the processor can


@intrinsic
def where(_: Any, condition: Any, a: Any, b: Any) -> Any:
    result = shaped(_common([a, b]), condition, a, b)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choices = (converted(context, builder, args[k], signature.args[k], result) for k in (1, 2))
        return builder.select(args[0], *choices)

    return result(condition, a, b), emit


@intrinsic
def leading(_: Any, conditions: Any) -> Any:
    """How many lanes are true before the first that is not."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(builder.not_(_as_bits(builder, args[0])), cgutils.true_bit)

    return types.int64(conditions), emit


def _as_bits(builder: Any, conditions: Any) -> Any:
    return builder.zext(builder.bitcast(conditions, ir.IntType(conditions.type.count)), ir.IntType(64))


def _integer_function(emit: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """An intrinsic of one argument that gives an int64."""
    return intrinsic(lambda _, x: (types.int64(x), lambda context, builder, signature, args: emit(builder, *args)))


true_lanes = _integer_function(_as_bits)  # with a bit for each, the first lane's lowest
count_true = _integer_function(lambda builder, conditions: builder.ctpop(_as_bits(builder, conditions)))
lowest_bit = _integer_function(lambda builder, bits: builder.cttz(bits, cgutils.true_bit))


@intrinsic
def lane_at(_: Any, lanes: Any, position: Any) -> Any:
    """The number in one lane."""
    return lanes.dtype(lanes, types.int64), lambda context, builder, signature, args: builder.extract_element(*args)


def _across(name: str, lanes: Any, *start: float) -> Any:
    """The signature and the code of one of LLVM's folds of lanes. Its order depends on the processor alone."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number, full_name = args[0].type.element, f"vector.reduce.{name}.{llvm_name(lanes)}"
        flags = ["reassoc"] if start else ["nnan", "nsz"]
        return call_llvm(builder, full_name, number, [*map(number, start), *args], fastmath=flags)

    return lanes.dtype(lanes), emit


sum_across = intrinsic(lambda _, lanes: _across("fadd", lanes, -0.0))
max_across = intrinsic(lambda _, lanes: _across("fmax", lanes))  # no lane may be NaN


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    """0, 1, 2 and so on, as lanes of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0].type(list(range(like.count)))

    return like(like), emit


@intrinsic
def repeated(_: Any, number: Any, like: Any) -> Any:
    """`number` in every lane, as lanes of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return converted(context, builder, args[0], signature.args[0], like)

    return like(number, like), emit


def _conversion(target: Any, bits_of: Any = None) -> Callable[..., Any]:
    """An intrinsic that converts a value to `target`. With `bits_of`, it reinterprets that type's bits instead."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = converted(context, builder, args[0], signature.args[0], shaped(bits_of or target, *signature.args))
        return builder.bitcast(value, context.get_value_type(signature.return_type))

    return intrinsic(lambda _, value: (shaped(target, value)(value), emit))


as_float32 = _conversion(types.float32)
as_float64 = _conversion(types.float64)
bits_of_float64 = _conversion(types.int64, bits_of=types.float64)
float64_of_bits = _conversion(types.float64, bits_of=types.int64)
bits_of_float32 = _conversion(types.uint32, bits_of=types.float32)
float32_of_bits = _conversion(types.float32, bits_of=types.uint32)
