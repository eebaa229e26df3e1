"""The threads that kernels run on."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from opwire_ops.machine import usable_cpus

GRAIN = 1 << 17  # elements worth handing to another thread: about 0.1 ms of work, the cost of waking one

_count: int
_helpers: ThreadPoolExecutor


def use(count: int) -> None:
    """Run each kernel on up to `count` threads, the calling one included."""
    global _count, _helpers
    _count, _helpers = count, ThreadPoolExecutor(max(count - 1, 1), thread_name_prefix="opwire-kernel")


def count() -> int:
    return _count


def shares(elements: int, each: int = 4) -> int:
    """Into how many parts to cut this much work: a few for `each` thread, so that none waits on a slow one."""
    return max(1, min(_count * each, elements // GRAIN)) if _count > 1 else 1


def in_parts(total: int, parts: int, work: Callable[[int, int], object]) -> None:
    in_steps(total, max(1, -(-total // parts)), work)


def in_steps(total: int, step: int, work: Callable[[int, int], object]) -> None:
    """Call `work(first, end)` for each range of `step` in `range(total)`, in any order and on any thread."""
    if total <= step:
        work(0, total)
        return
    firsts = iter(range(0, total, step))

    def drain() -> None:
        for first in firsts:  # the GIL gives each range to one thread
            work(first, min(first + step, total))  # noqa: F821, deleted only after the last call

    helping = [_helpers.submit(drain) for _ in range(min(_count, -(-total // step)) - 1)]
    try:
        drain()
        while helping:
            if not helping[-1].cancel():  # one that has not started is busy with another call
                helping[-1].result()
            helping.pop()
    finally:
        wait([future for future in helping if not future.cancel()])
        helping.clear()  # a failed future and this frame would keep each other, and the arrays, alive
        del work  # so would `drain`, which a cancelled task holds until a helper takes it off the queue


use(usable_cpus())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: use(_count))  # a child has none of its parent's threads
