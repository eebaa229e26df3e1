import uuid

import pytest

import opwire
from tests.support.shards import LocalShards


@pytest.fixture(scope="module")
def _three_shards(tmp_path_factory):
    with LocalShards(tmp_path_factory.mktemp("shards"), 3).serving() as shards:
        yield shards


@pytest.fixture
def shards(_three_shards):
    yield _three_shards
    _three_shards.intercept = None


@pytest.fixture
def ingress(shards):
    with opwire.Client(shards.url) as connected:
        yield connected


@pytest.fixture
def name():
    """A name that no other test uses, since they share their servers."""
    return f"t{uuid.uuid4().hex}"
