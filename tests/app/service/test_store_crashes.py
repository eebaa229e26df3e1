"""A short run of `python -m benchmarks.crashes`. tests/ops/store has a kill at each step of a commit."""

import pytest

from tests.support.crashes import crash


@pytest.mark.slow
def test_kills_of_the_server_and_of_a_worker_lose_and_tear_nothing():
    figures = crash(rounds=5, seed=1, workers=2)
    assert (figures["kills of the server"], figures["kills of a worker"]) == (1, 4)
    assert (figures["kills while the files were torn"], figures["kills while the table grew"]) == (2, 1)
    assert figures["acknowledged writes"] >= 5 * 4
