import pytest
from hypothesis import HealthCheck, settings

import opwire
from tests.support.servers import Server

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture
def client(server):
    with opwire.Client(server.url) as connected:
        yield connected


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


@pytest.fixture
def thread_count():
    """A function that sets the kernels' threads until the test ends."""
    from opwire_ops.kernels import threads

    before = threads.count()
    yield threads.use
    threads.use(before)
