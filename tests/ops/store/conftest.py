import pytest

from opwire_ops.store import rows
from opwire_ops.store.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture(params=["through a map", "with a call each"])
def row_writes(request, monkeypatch):
    """Both ways of writing rows. The second is for a disk that is nearly full."""
    if request.param == "with a call each":
        monkeypatch.setattr(rows, "_SPARE_BYTES", 2**62)
