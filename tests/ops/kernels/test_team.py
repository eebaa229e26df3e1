"""Threads that share one call of a kernel."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire as ow
from opwire_ops.core.deadline import CURRENT, Deadline
from opwire_ops.core.errors import DeadlineExceeded
from opwire_ops.kernels import threads
from opwire_ops.kernels.jit import Out, kernel
from opwire_ops.kernels.sharing import atomic_add, atomic_load, give_way, nanoseconds
from opwire_ops.kernels.team import Member, Team, give_up, ranges

MUCH = 2**24  # elements


@kernel
def visit(me: Member, company: int, last: int, seats: Out, visits: Out):
    """Count the visits to each unit. A thread waits for `company` to come, and a helper then dawdles."""
    for first, end in ranges(me):
        if atomic_add(seats, me.seat + 1, 1) == 0:
            atomic_add(seats, 0, 1)
        start = nanoseconds()
        while atomic_load(seats, 0) < company and nanoseconds() - start < 60 * 10**9:
            give_way()
        while company and me.seat and nanoseconds() - start < 10**7:
            give_way()
        visits[first:end] = visits[first] + 1
        if end > last:
            give_up(me)


def visits_by(team, total, company=0, last=2**62):
    seats, visits = np.zeros(team.seats + 1, np.int64), np.zeros(total, np.int64)
    return team.run(visit, company, last, seats, visits), visits.tolist(), seats[0]


@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_unit_is_done_once(count, thread_count):
    thread_count(count)
    for total in 0, 1, 5, 1000, 1001:
        for elements in 0, 2**17, MUCH, 2**40:
            assert visits_by(Team(total, elements), total)[:2] == (True, [1] * total)


def test_helpers_come_even_from_sleep_and_the_leader_waits_for_them(thread_count):
    thread_count(3)
    for _ in range(2):
        assert visits_by(Team(9, MUCH), 9, company=3) == (True, [1] * 9, 3)
        time.sleep(0.01)


def test_no_range_is_begun_after_one_gives_up(thread_count):
    thread_count(1)
    assert visits_by(Team(4, MUCH), 4, last=1)[:2] == (False, [1, 1, 0, 0])


@pytest.fixture
def past_deadline():
    token = CURRENT.set(Deadline(-1))
    yield
    CURRENT.reset(token)


@pytest.mark.parametrize("total", [3, 10**5])
def test_a_deadline_ends_long_work_however_few_its_units(total, thread_count, past_deadline):
    thread_count(2)
    with pytest.raises(DeadlineExceeded):
        visits_by(Team(total, 2**40), total)


@pytest.mark.parametrize(
    "make",
    [
        ow.Tanh,
        ow.Softmax,
        ow.Standardize,
        lambda x: ow.Tanh(x) * x,
        lambda x: ow.ReduceSum(x, 1),
        lambda x: ow.Matmul(x, x),
    ],
)
def test_a_deadline_ends_a_dense_op_between_rounds(make, thread_count, past_deadline, monkeypatch):
    thread_count(1)
    monkeypatch.setattr("opwire_ops.kernels.team._ROUND", 1)  # so that a small op has several
    op = make(np.zeros((512, 512), np.float32))
    with pytest.raises(DeadlineExceeded, match=op.op_name):
        ow.run(op)


def test_many_leaders_and_python_work_share_the_helpers(thread_count):
    thread_count(3)

    def lead(total):
        done = []
        threads.in_steps(3, 1, lambda first, _: done.append(visits_by(Team(total, MUCH), total)[1]))
        return done == [[1] * total] * 3

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lead, range(200)))
