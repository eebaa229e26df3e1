"""Keeping the memory that malloc holds for reuse from adding to the budget.

glibc keeps freed blocks of up to 32 MiB, apart for each thread. That spares large requests their page faults, so it
is left alone while there is room, and turned off while there is not.
"""

import ctypes
import mmap
import platform
from contextlib import suppress
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of mallopt
_GENEROUS, _FRUGAL = 1 << 25, 1 << 21  # the size from which a block goes straight back to the system


class Heap:
    """This process's malloc, which `tend` makes frugal while the process holds over half of `budget`."""

    def __init__(self, budget: int) -> None:
        self._libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        self._roomy, self._was_tight = budget // 2, False

    def tend(self) -> None:
        if self._libc is None:
            return
        is_tight = _private_bytes() > self._roomy
        if is_tight != self._was_tight:
            self._was_tight, threshold = is_tight, _FRUGAL if is_tight else _GENEROUS
            self._libc.mallopt(_MMAP_THRESHOLD, threshold)
            self._libc.mallopt(_TRIM_THRESHOLD, 2 * threshold)
        if is_tight:
            self._libc.malloc_trim(0)


def _private_bytes() -> int:
    """This process's resident memory, less that of mapped files."""
    with suppress(OSError):
        _, resident, mapped, *_ = map(int, Path("/proc/self/statm").read_text().split())
        return (resident - mapped) * mmap.PAGESIZE
    return 0
