"""Running one call of a kernel on several threads.

Waking a thread, or passing it the GIL, takes as long as a whole small kernel. So helpers stand by for a moment after
each call, in compiled code, and each watches a mailbox. The calling thread, which leads, posts invitations, and a
helper that takes one enters the same kernel with the same arguments. All of them then take ranges until none is left.

    @kernel
    def _double(me: Member, x: Array, out: Out) -> None:
        for first, end in ranges(me):
            ...

    Team(x.size, elements=x.size).run(_double, x, out)
"""

import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from opwire_ops.core.deadline import check_deadline
from opwire_ops.kernels import threads
from opwire_ops.kernels.intrinsics import address_of, array_at, emit_call, intrinsic
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.sharing import (
    acquire,
    atomic_add,
    atomic_load,
    emit_own_call,
    give_way,
    nanoseconds,
    new_lock,
    release,
    repeat_call,
    swap_if,
)

# Set by the workloads of benchmarks/kernels.py, at a tenth of their size.
_SHORTEST_RANGE = 1 << 15  # elements
_RANGES_PER_THREAD = 16
_STAND_BY = 500_000  # nanoseconds, which cover the Python between one op's kernel and the next one's

_MAX_HELPERS = 1023
_LONGEST_RANGE = 1 << 22  # elements
_ROUND = 1 << 28  # elements for each thread, or one range if that is longer; the deadline is checked between rounds

# A call's record has these fields, and then, on a cache line for each seat, how many of its ranges are taken.
_FUNCTION, _ARGUMENTS, _JOINED, _GAVE_UP = range(4)
_LINE = 8

# A helper's mailbox has a state, and the lock on which the helper sleeps. Apart from these two, the state may be an
# invitation: the address of a call's record, with `_TAKEN` added while the helper is in the call.
_STATE, _LOCK = range(2)
_STANDING_BY, _ASLEEP = 0, 2
_TAKEN = 1
_NO_MAILBOXES = np.zeros((0, _LINE), np.int64)


class Member(NamedTuple):
    """A thread's place in a team, which a kernel takes as its first argument. Only `seat` is for the kernel to read."""

    seat: int  # 0 for the leader. It can index working memory
    seats: int
    first: int
    end: int
    step: int
    record: Out
    mailboxes: Out


class Team:
    """The threads for `total` units of work, which take as long as moving this many `elements`.

    How the units are cut into ranges depends on the thread count, so a kernel's result must not.
    """

    def __init__(self, total: int, elements: int) -> None:
        count = threads.count()
        parts = min(elements // _SHORTEST_RANGE, max(_RANGES_PER_THREAD * count, elements // _LONGEST_RANGE))
        self._total, self._step = total, -(-total // parts) if parts > 1 and total else max(total, 1)
        self.seats = min(count, -(-total // self._step))
        self._ranges_per_round = max(1, _ROUND * total // max(elements * self._step, 1))

    def run(self, function: Callable[..., None], *args: Any) -> bool:
        """Call the kernel with a `Member` and `args`. Returns False if it gave up."""
        seats = self.seats
        mailboxes = _helpers.mailboxes() if seats > 1 else _NO_MAILBOXES
        each_round = self._step * max(seats, 1) * self._ranges_per_round
        for first in range(0, self._total, each_round):
            if first:
                check_deadline()
            end, record = min(first + each_round, self._total), np.zeros(_LINE * (seats + 1), np.int64)
            function(Member(0, seats, first, end, self._step, record, mailboxes), *args)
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
        wanted, invitation = me.seats - 1, address_of(me.record)
        for mailbox in me.mailboxes:
            if wanted and swap_if(mailbox, _STATE, _STANDING_BY, invitation):
                wanted -= 1
            elif wanted and swap_if(mailbox, _STATE, _ASLEEP, invitation):
                release(mailbox[_LOCK])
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
    if me.seat == 0:
        for mailbox in me.mailboxes:
            swap_if(mailbox, _STATE, address_of(me.record), _STANDING_BY)  # takes back an invitation that was not taken
            while atomic_load(mailbox, _STATE) == address_of(me.record) + _TAKEN:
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
def _help(mailbox: Out, serves: bool) -> None:
    """A helper's whole life. Unless it `serves`, it only makes the mailbox's lock."""
    if not serves:
        mailbox[_LOCK] = new_lock()
        acquire(mailbox[_LOCK], 1)
    last = nanoseconds()
    while serves:
        state = atomic_load(mailbox, _STATE)
        if state != _STANDING_BY and swap_if(mailbox, _STATE, state, state + _TAKEN):
            record = array_at(state, mailbox)
            repeat_call(record[_FUNCTION], record[_ARGUMENTS], atomic_add(record, _JOINED, 1) + 1)
            swap_if(mailbox, _STATE, state + _TAKEN, _STANDING_BY)
            last = nanoseconds()
        elif abs(nanoseconds() - last) > _STAND_BY and swap_if(mailbox, _STATE, _STANDING_BY, _ASLEEP):
            acquire(mailbox[_LOCK], 1)
            last = nanoseconds()
        else:
            give_way()


class _Helpers:
    """Threads that start when a team is first wanted, and never return to Python."""

    def __init__(self) -> None:
        self._all = np.zeros((_MAX_HELPERS, _LINE), np.int64)
        self._started, self._starting = 0, threading.Lock()

    def mailboxes(self) -> Out:
        """One for each thread that a kernel may use, apart from the calling one."""
        wanted = self._all[: threads.count() - 1]
        if self._started < len(wanted):
            with self._starting:
                for mailbox in wanted[self._started :]:
                    _help(mailbox, False)  # which also compiles it, on this thread
                    threading.Thread(target=_help, args=(mailbox, True), name="opwire-team", daemon=True).start()
                    self._started += 1
        return wanted


def _reset() -> None:
    global _helpers
    _helpers = _Helpers()


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):  # not on Windows, where the SDK still runs
    os.register_at_fork(after_in_child=_reset)  # a child has none of its parent's threads
