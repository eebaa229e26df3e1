"""What macOS does differently, acted out: a disk that ignores case, and an `fsync` that is not enough."""

import errno
import fcntl
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from opwire_ops.core.errors import InvalidArgument, NotFound
from opwire_ops.store.store import Store
from tests.ops.store.driver import contents, get, litter, put, remove, write


@pytest.fixture
def ignoring_case(monkeypatch, store):
    """Every call that takes a path within the store finds the entry whose name differs from it only in case."""

    def resolve(given):
        if not (isinstance(given, str | Path) and Path(given).is_relative_to(store.root)):
            return given
        path = store.root
        for part in Path(given).relative_to(store.root).parts:
            with suppress(OSError):
                part = next((name for name in os.listdir(path) if name.lower() == part.lower()), part)  # noqa: PTH208
            path /= part
        return path

    for owner, name in [(Path, "open"), *((os, x) for x in ("open", "stat", "lstat", "replace", "unlink", "access"))]:
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, call=call, **named: call(*map(resolve, given), **named))


def test_names_that_differ_in_case_are_distinct_or_refused(store):
    put(store, "W", np.zeros(1))
    if (store.root / "w.safetensors").exists():
        pytest.skip("this disk ignores case")
    write(store, w=np.ones(1), v=np.ones(1), V=np.zeros(1))
    assert contents(Store(store.root)) == {"V": [0], "W": [0], "v": [1], "w": [1]}


@pytest.mark.usefixtures("ignoring_case")
class TestOnADiskThatIgnoresCase:
    def test_the_second_name_is_refused_and_never_reaches_the_first(self, store):
        put(store, "W", np.zeros(1))
        for action in (lambda: put(store, "w", np.ones(1)), lambda: write(store, v=np.ones(1), V=np.ones(1))):
            with pytest.raises(InvalidArgument, match=r"ignores case.*'[wV]\.safetensors' beside '[Wv]\.safetensors'"):
                action()
        for action in (get, remove):
            with pytest.raises(NotFound):
                action(store, "w")
        assert (contents(store), litter(store.root)) == ({"W": [0]}, [])

    def test_redoing_a_deletion_spares_the_name_that_took_its_place(self, store):
        put(store, "w", np.zeros(1))
        remove(store, "w")
        put(store, "W", np.ones(1))
        assert contents(Store(store.root)) == {"W": [1]}


@pytest.mark.parametrize("is_supported", [True, False])
def test_every_flush_is_a_full_one_where_there_is_such_a_thing(tmp_path, monkeypatch, is_supported):
    full, plain = [], []

    def control(_, command):
        full.append(command)
        if not is_supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", plain.append)
    with Store(tmp_path) as store:
        put(store, "t", np.zeros(1))
        write(store, t=([0], [[1]]))
    assert set(full) == {51}
    assert len(plain) == (0 if is_supported else len(full))
