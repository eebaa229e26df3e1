import pytest

from opwire_ops.store.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")
