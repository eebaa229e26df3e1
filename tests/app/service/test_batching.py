"""Writes that wait for one table are made together, and fail alone."""

import asyncio
import time

import numpy as np
import pytest

from opwire_app.service.batching import change_table
from opwire_app.service.jobs import Job
from opwire_app.service.service import Service
from opwire_app.settings import Settings
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import DeadlineExceeded, InvalidArgument
from opwire_ops.store.layout import PARTS
from tests.ops.store.driver import write_table


@pytest.fixture
def service(tmp_path):
    service = Service(Settings(store=tmp_path))
    write_table(service.store, "t", lambda _: {part: np.zeros(1, np.int64) for part in PARTS})
    return service


def add_all(service, amounts, seconds=None, pause=0.0):
    """Sends them at once. Gives each one's reply or error, the groups that were tried, and the total in the store."""
    groups = []

    def add(parts, requests):
        groups.append(list(requests))
        if len(requests) > 1:
            time.sleep(pause)
        if min(requests) < 0:
            raise InvalidArgument("negative")
        totals = parts["rows"] + np.cumsum(requests)
        return {"rows": totals[-1:]}, [{"total": int(total)} for total in totals]

    async def send(amount):
        job = Job(service, lambda: asyncio.sleep(0, False))
        job.deadline = Deadline((seconds or {}).get(amount, 60))
        return await change_table(job, "t", add, amount, cost=0)

    async def send_all():
        return await asyncio.gather(*map(send, amounts), return_exceptions=True)

    outcomes = [type(x) if isinstance(x, Exception) else x["total"] for x in asyncio.run(send_all())]
    return outcomes, groups, service.store.maps.parts("t")["rows"].item()


def test_those_that_wait_are_made_in_order_in_one_commit(service):
    assert add_all(service, [1, 2, 4, 8]) == ([1, 3, 7, 15], [[1], [2, 4, 8]], 15)


def test_only_the_one_at_fault_fails(service):
    outcomes, _, total = add_all(service, [1, 2, -4, 8])
    assert (outcomes, total) == ([1, 3, InvalidArgument, 11], 11)


def test_a_time_limit_is_an_error_only_if_the_write_is_not_made(service):
    """The time of 4 is up before it is taken along, and that of 8 while it is being made."""
    outcomes, groups, total = add_all(service, [1, 2, 4, 8], seconds={4: 0, 8: 0.5}, pause=0.6)
    assert outcomes[2] is DeadlineExceeded
    assert total == sum(amount for amount, x in zip([1, 2, 4, 8], outcomes, strict=True) if x is not DeadlineExceeded)
    assert outcomes[3] == 11 or [2, 8] not in groups
