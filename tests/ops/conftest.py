import pytest

from opwire_ops.graph import registry


@pytest.fixture
def own_registry(monkeypatch):
    """The ops that the test defines are forgotten when it ends."""
    monkeypatch.setattr(registry, "_OPS", dict(registry._OPS))
