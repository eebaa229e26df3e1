"""Compiling kernels: once for each mix of dtypes, and cached on disk."""

import hashlib
import inspect
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array

P = ParamSpec("P")
R = TypeVar("R")

Out: TypeAlias = Annotated[Array, "written"]  # a kernel's other arrays are read-only, and may be misaligned
_ARRAYS = (Array, Out, Array | None)

# Kernels allocate nothing, so slices need no reference counts (`_nrt`), and x / 0 follows IEEE 754.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Numba has no 16-bit floats. Kernels get their bits, as records whose one field names the format.
_RECORDS = {dtypes.NUMPY[name]: np.dtype([(name, np.uint16)]) for name in ("float16", "bfloat16")}

saved: list[str] = []  # the variants that this process has compiled into the disk cache

_log = logging.getLogger("opwire")
_lock = threading.Lock()


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """A piece of a kernel that works on single values."""
    return cast(Callable[P, R], numba.njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)(function))


def loop(function: Callable[P, R]) -> Callable[P, R]:
    """A piece of a kernel that loops over a row.

    It is pasted in before LLVM sees it: unrolled on its own first, it would vectorise to code 3 times slower.
    """
    return cast(Callable[P, R], numba.njit(inline="always", **OPTIONS)(function))


class kernel(Generic[P, R]):
    """A loop over C-contiguous arrays, each of a fixed rank, and plain numbers. It is typed by its annotations.

    An array may be optional, and None then has a variant of its own. A named tuple's arrays must keep their dtypes.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._parameters = list(inspect.signature(function).parameters.values())
        self._arrays = [i for i, each in enumerate(self._parameters) if each.annotation in _ARRAYS]
        self._variants: dict[tuple[object, ...], Callable[..., R]] = {}

    def __call__(self, *args: P.args, **_: P.kwargs) -> R:
        values: Any = args
        # Numba's own dispatch costs more than a small kernel takes, so the arrays' dtypes alone choose the variant.
        key = tuple([None if (x := values[i]) is None else x.flags.c_contiguous and x.dtype for i in self._arrays])
        if (variant := self._variants.get(key)) is None:
            with _lock:
                variant = self._variants[key] = self._variants.get(key) or self._compile(values)
        return variant(*values)

    def _compile(self, values: tuple[Any, ...]) -> Callable[..., R]:
        signature = tuple(_type(value, each.annotation) for value, each in zip(values, self._parameters, strict=True))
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
        return cast(Callable[..., R], compiled.overloads[signature].entry_point)


def _type(value: Any, annotation: Any) -> Any:
    if value is None:
        return numba.types.none
    if isinstance(value, tuple):
        fields = map(_type, value, inspect.get_annotations(annotation).values())
        return numba.types.NamedTuple(list(fields), annotation)
    if annotation not in _ARRAYS:
        return {bool: numba.boolean, float: numba.float64}.get(annotation, numba.int64)
    if not value.flags.c_contiguous:
        raise TypeError("a kernel's arrays must be C-contiguous")
    element = numba.from_dtype(_RECORDS.get(value.dtype, value.dtype))
    return numba.types.Array(element, value.ndim, "C", readonly=annotation is not Out, aligned=False)


def _fingerprint() -> bytes:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(__file__).parents[1] / "reference/reductions.py"]
    processor = binding.get_host_cpu_name() + binding.get_host_cpu_features().flatten()
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources) + processor.encode()).digest()


_BUILD = _fingerprint()
