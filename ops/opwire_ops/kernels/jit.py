"""Compiling kernels: once for each mix of dtypes, cached on disk, and never on a thread that must not wait."""

import hashlib
import inspect
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding

from opwire_ops import dtypes
from opwire_ops.dtypes import Array

P = ParamSpec("P")
R = TypeVar("R")

Out: TypeAlias = Annotated[Array, "written"]  # a kernel's other arrays are read-only, and may be misaligned

# Kernels allocate nothing, so slices need no reference counts (`_nrt`), and x / 0 follows IEEE 754.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Numba has no 16-bit floats. Kernels get their bits, as records whose one field names the format.
_RECORDS = {dtypes.NUMPY[name]: np.dtype([(name, np.uint16)]) for name in ("float16", "bfloat16")}

saved: list[str] = []  # the variants that this process has compiled into the disk cache

_log = logging.getLogger("opwire")
_lock = threading.Lock()
_may_compile = ContextVar("may_compile", default=True)


class NotCompiled(Exception):
    """Raised in place of compiling, under `without_compiling`."""


@contextmanager
def without_compiling() -> Iterator[None]:
    token = _may_compile.set(False)
    try:
        yield
    finally:
        _may_compile.reset(token)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """A piece of a kernel that works on single values."""
    return cast(Callable[P, R], numba.njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)(function))


def loop(function: Callable[P, R]) -> Callable[P, R]:
    """A piece of a kernel that loops over a row.

    It is pasted in before LLVM sees it: unrolled on its own first, it would vectorise to code 3 times slower.
    """
    return cast(Callable[P, R], numba.njit(inline="always", **OPTIONS)(function))


class kernel(Generic[P, R]):
    """A loop over C-contiguous arrays and plain numbers."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._variants: dict[tuple[object, ...], Callable[..., R]] = {}

    def __call__(self, *args: P.args, **_: P.kwargs) -> R:
        values = list(map(_lowered, args))
        key = tuple([arg.dtype if isinstance(arg, np.ndarray) else type(arg) for arg in values])
        if key not in self._variants:
            if not _may_compile.get():
                raise NotCompiled
            with _lock:
                if key not in self._variants:
                    self._variants[key] = self._compile(values)
        return self._variants[key](*values)

    def _compile(self, values: list[Any]) -> Callable[..., R]:
        parameters = inspect.signature(self._function).parameters.values()
        signature = tuple(_type(value, p.annotation is Out) for value, p in zip(values, parameters, strict=True))
        # Numba's cache misses edits to inlined code, and processes that add variants to one function's index
        # at once can cross them. So each variant is a function of its own, named after all that shapes it.
        variant = FunctionType(self._function.__code__, self._function.__globals__)
        digest = hashlib.sha256(_BUILD + str(signature).encode()).hexdigest()[:16]
        variant.__qualname__ = f"{variant.__name__}_{digest}"
        try:
            compiled = numba.njit(signature, nogil=True, cache=True, **OPTIONS)(variant)
            if compiled.stats.cache_misses:
                saved.append(variant.__qualname__)
        except Exception as error:  # no writable folder, a full disk, a damaged file; a real fault recurs below
            _log.debug("compiling %s without the cache: %s", variant.__qualname__, error)
            compiled = numba.njit(signature, nogil=True, **OPTIONS)(variant)
        return cast(Callable[..., R], compiled)


def _lowered(arg: object) -> object:
    if isinstance(arg, np.ndarray):
        return arg.view(_RECORDS[arg.dtype]) if arg.dtype in _RECORDS else arg
    return int(arg) if isinstance(arg, IntEnum) else arg  # Numba types an enum in Python, at every call


def _type(value: Any, written: bool) -> Any:
    if not isinstance(value, np.ndarray):
        return numba.typeof(value)
    return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, "C", readonly=not written, aligned=False)


def _fingerprint() -> bytes:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(__file__).parents[1] / "reductions.py"]
    processor = binding.get_host_cpu_name() + binding.get_host_cpu_features().flatten()
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources) + processor.encode()).digest()


_BUILD = _fingerprint()
