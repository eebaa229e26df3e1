"""Running one call of a kernel on several threads.

Waking a thread, or passing it the GIL, takes as long as a whole small kernel. So helpers stand by for a moment after
each call, in compiled code, and watch a board. The calling thread, which leads, posts invitations there, and a helper
that takes one enters the same kernel with the same arguments. All of them then take ranges until none is left.

    @kernel
    def _double(me: Member, x: Array, out: Out) -> None:
        for first, end in ranges(me):
            ...

    Team(x.size, elements=x.size).run(_double, x, out)
"""

import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.intrinsics import address_of, array_at, emit_call, intrinsic
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.sharing import (
    atomic_add,
    atomic_load,
    emit_own_call,
    give_way,
    nanoseconds,
    repeat_call,
    swap_if,
)

# Set by the workloads of benchmarks/kernels.py, at a tenth of their size.
_SHORTEST_RANGE = 1 << 15  # elements
_RANGES_PER_THREAD = 16
_STAND_BY = 500_000  # nanoseconds, which cover the Python between one op's kernel and the next one's

_LONGEST_RANGE = 1 << 22  # elements
_RANGES_PER_ROUND = 64  # for each thread; the deadline is checked between rounds

# A call's record has these fields, and then, on a cache line for each seat, how many of its ranges are taken.
_FUNCTION, _ARGUMENTS, _JOINED, _GAVE_UP = range(4)
_LINE = 8

# Each place is 0, or an invitation: the address of a call's record, with `_TAKEN` added while a helper is in the call.
_board = np.zeros(1024, np.int64)
_TAKEN = 1


class Member(NamedTuple):
    """A thread's place in a team, which a kernel takes as its first argument. Only `seat` is for the kernel to read."""

    seat: int  # 0 for the leader. It can index working memory
    seats: int
    first: int
    end: int
    step: int
    record: Out
    board: Out


class Team:
    """The threads for `total` units of work, which take as long as moving this many `elements`.

    How the units are cut into ranges depends on the thread count, so a kernel's result must not.
    """

    def __init__(self, total: int, elements: int) -> None:
        count = threads.count()
        parts = min(elements // _SHORTEST_RANGE, max(_RANGES_PER_THREAD * count, elements // _LONGEST_RANGE))
        self._total, self._step = total, -(-total // parts) if parts > 1 and total else max(total, 1)
        self.seats = min(count, -(-total // self._step))

    def run(self, function: Callable[..., None], *args: Any) -> bool:
        """Call the kernel with a `Member` and `args`. Returns False if it gave up."""
        seats, board, stand_by = self.seats, _board[: threads.count() - 1], _standing_by()
        each_round = self._step * max(seats, 1) * _RANGES_PER_ROUND
        for first in range(0, self._total, each_round):
            if first:
                check_deadline()
            if seats > 1:
                threads.wake(stand_by, seats - 1)
            record = np.zeros(_LINE * (seats + 1), np.int64)
            function(Member(0, seats, first, min(first + each_round, self._total), self._step, record, board), *args)
            if record[_GAVE_UP]:
                return False
        return True


@inline
def give_up(me: Member) -> None:
    """Let no thread start another range, and make `Team.run` return False."""
    atomic_add(me.record, _GAVE_UP, 1)


@inline
def _invite(me: Member, function: int, arguments: int) -> None:
    if me.seat == 0:
        me.record[_FUNCTION], me.record[_ARGUMENTS] = function, arguments
        wanted = me.seats - 1
        for place in range(me.board.size):
            if wanted and swap_if(me.board, place, 0, address_of(me.record)):
                wanted -= 1


@inline
def _next_range(me: Member) -> tuple[int, int]:
    """The next range, or an empty one at the end, which the leader gets only once all of its helpers have left.

    A thread starts on a stretch of its own, which it may still have in cache, and then helps with the others'.
    """
    parts = (me.end - me.first + me.step - 1) // me.step
    for turn in range(0 if atomic_load(me.record, _GAVE_UP) else me.seats):
        owner = (me.seat + turn) % me.seats
        part = parts * owner // me.seats + atomic_add(me.record, _LINE * (owner + 1), 1)
        if part < parts * (owner + 1) // me.seats:
            return me.first + part * me.step, min(me.first + (part + 1) * me.step, me.end)
    if me.seat == 0 and me.seats > 1:
        for place in range(me.board.size):
            if not swap_if(me.board, place, address_of(me.record), 0):
                while atomic_load(me.board, place) == address_of(me.record) + _TAKEN:
                    give_way()
    return 0, 0


class _Ranges(types.SimpleIteratorType):  # type: ignore[misc]
    """The Numba type of what `ranges` gives, whose value is simply the member."""

    def __init__(self, member: Any) -> None:
        self.member = member
        super().__init__(f"Ranges({member})", types.UniTuple(types.int64, 2))


@register_model(_Ranges)
class _RangesModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba to represent `_Ranges` as it does the member."""

    def __init__(self, manager: Any, kind: _Ranges) -> None:
        super().__init__(manager, kind, manager.lookup(kind.member).get_value_type())


@lower_builtin("iternext", _Ranges)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _emit_next(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    found, _ = emit_call(context, builder, _next_range, args, [signature.args[0].member])
    result.yield_(found)
    result.set_valid(builder.icmp_signed("<", builder.extract_value(found, 0), builder.extract_value(found, 1)))


def _type_ranges(_: Any, me: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_call(
            context, builder, _invite, [args[0], *emit_own_call(context, builder)], [me, types.int64, types.int64]
        )
        return args[0]

    return _Ranges(me)(me), emit


# This thread's ranges. A kernel must loop over them once and to their end, in its own body or in a `loop`.
ranges = cast(Callable[[Member], Iterator[tuple[int, int]]], intrinsic(_type_ranges))


@kernel
def _stand_by(board: Out, batches: Array, patience: int) -> None:
    """Take invitations until none has come for `patience` nanoseconds, or Python work is waiting in `batches`."""
    last = nanoseconds()
    while abs(nanoseconds() - last) < patience and not atomic_load(batches, 0):
        for place in range(board.size):
            address = atomic_load(board, place)
            if address and not address & _TAKEN and swap_if(board, place, address, address + _TAKEN):
                record = array_at(address, board)
                repeat_call(record[_FUNCTION], record[_ARGUMENTS], atomic_add(record, _JOINED, 1) + 1)
                swap_if(board, place, address + _TAKEN, 0)
                last = nanoseconds()
        give_way()


@cache
def _standing_by() -> Callable[[Array], None]:
    """What a helper is woken to do. It is compiled here, on the caller's thread."""
    _stand_by(_board, _board, 0)
    return lambda batches: _stand_by(_board[: threads.count() - 1], batches, _STAND_BY)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _board.fill(0))  # the calls of the parent's other threads are gone
