"""When to write a result past the cache, which saves reading each line of it before it is overwritten."""

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.elements import STREAM_ALIGNMENT

_CACHE = 1 << 25  # bytes; set by the gather_nd and mergeadd workloads of benchmarks/kernels.py


def is_worth_streaming(out: Array, bytes_read: int) -> bool:
    """Whether the kernel moves so many bytes that `out` would not stay in the cache anyway."""
    return bytes_read + out.nbytes > _CACHE and out.ctypes.data % STREAM_ALIGNMENT == 0
