"""The machine operations with which threads share one call of a kernel, without the GIL. `team.py` uses them."""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from opwire_ops.kernels.intrinsics import intrinsic

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_REPEAT = ir.FunctionType(ir.VoidType(), [_INT64, _INT64])  # takes the address of the arguments, and a seat
_TIME_UTC = 1

if sys.platform == "win32":
    _yield, _time = ctypes.windll.kernel32.SwitchToThread, ctypes.cdll.ucrtbase["_timespec64_get"]
else:
    _yield, _time = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).timespec_get
_FUNCTIONS = {
    "yield": _yield,
    "time": _time,
    "lock": ctypes.pythonapi.PyThread_allocate_lock,  # Python's own locks need no GIL
    "acquire": ctypes.pythonapi.PyThread_acquire_lock,
    "release": ctypes.pythonapi.PyThread_release_lock,
}
for _name, _function in _FUNCTIONS.items():
    binding.add_symbol(f"opwire_{_name}", ctypes.cast(_function, ctypes.c_void_p).value)

give_way = types.ExternalFunction("opwire_yield", types.void())  # lets another thread that wants this core run
new_lock = types.ExternalFunction("opwire_lock", types.intp())
acquire = types.ExternalFunction("opwire_acquire", types.intc(types.intp, types.intc))  # waits if its second is 1
release = types.ExternalFunction("opwire_release", types.void(types.intp))


@intrinsic
def nanoseconds(_: Any) -> Any:
    """The time of day, which can jump."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        time = cgutils.alloca_once(builder, ir.ArrayType(_INT64, 2), zfill=True)
        get = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_INT32, [time.type, _INT32]), "opwire_time"
        )
        builder.call(get, [time, _INT32(_TIME_UTC)])
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(time))
        return builder.add(builder.mul(seconds, _INT64(10**9)), rest)

    return types.int64(), emit


def _cell(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """A pointer to element `args[1]` of the int64 array `args[0]`."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def atomic_load(_: Any, array: Any, i: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, args), "acquire", 8)

    return types.int64(array, types.int64), emit


@intrinsic
def atomic_add(_: Any, array: Any, i: Any, amount: Any) -> Any:
    """Add to `array[i]`, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _cell(context, builder, signature, args), args[2], "seq_cst")

    return types.int64(array, types.int64, types.int64), emit


@intrinsic
def swap_if(_: Any, array: Any, i: Any, old: Any, new: Any) -> Any:
    """Set `array[i]` to `new` if it is `old`, and return whether it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        outcome = builder.cmpxchg(_cell(context, builder, signature, args), args[2], args[3], "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, types.int64, types.int64, types.int64), emit


def emit_own_call(context: Any, builder: Any) -> tuple[Any, Any]:
    """Emit the saving of the running kernel's arguments, and give the two addresses that `repeat_call` takes.

    They are good until the kernel returns.
    """
    kernel, arguments = builder.function, builder.function.args
    seat = len(arguments) - len(context.call_conv.get_arguments(kernel))  # it comes after those that Numba adds
    packed = cgutils.make_anonymous_struct(builder, arguments)
    saved = cgutils.alloca_once_value(builder, packed)

    repeat = ir.Function(builder.module, _REPEAT, builder.module.get_unique_name("repeat"))
    repeat.linkage = "internal"
    inner = ir.IRBuilder(repeat.append_basic_block())
    unpacked = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(repeat.args[0], saved.type)))
    unpacked[seat] = repeat.args[1]
    inner.call(kernel, unpacked, attrs=["noinline"])
    inner.ret_void()
    return builder.ptrtoint(repeat, _INT64), builder.ptrtoint(saved, _INT64)


@intrinsic
def repeat_call(_: Any, function: Any, arguments: Any, seat: Any) -> Any:
    """Make another thread's call of a kernel on this thread too, with `seat` in place of its first number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], _REPEAT.as_pointer()), args[1:])

    return types.void(types.int64, types.int64, types.int64), emit
