"""From an .npy file to a stored tensor."""

import errno
import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, Malformed, StorageFull
from opwire_ops.store import staging, upload
from opwire_ops.store.layout import TENSOR
from opwire_ops.store.upload import Upload
from opwire_ops.wire import npy
from tests.ops.store.driver import contents, get, litter, publish, put

NPY_DTYPES = [name for name in dtypes.ALL if name != "bfloat16"]


def saved(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def described(shape, descr="<f4", fortran_order=False):
    fields = {"descr": descr, "fortran_order": fortran_order, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


def send(store, body, length=None):
    body = memoryview(body)
    with closing(Upload(store, "t", body[: npy.LONGEST_HEADER], length, Deadline())) as each:
        for first in range(npy.LONGEST_HEADER, len(body), 1001):  # so that numbers are cut in two
            each.add(body[first : first + 1001])
        each.finish()
        publish(store, TENSOR, "t", each.staged)
    return get(store, "t")


@pytest.mark.parametrize("dtype", NPY_DTYPES)
def test_either_order_and_either_endianness(store, monkeypatch, dtype):
    monkeypatch.setattr(upload, "BLOCK", 4096)
    array = np.random.default_rng(0).integers(-99, 99, (37, 5, 61)).astype(dtype)
    for order, endian in ["C<", "C>", "F<", "F>"]:
        stored = send(store, saved(array.astype(array.dtype.newbyteorder(endian), order=order)))
        np.testing.assert_array_equal(stored, array, strict=True)
    assert not litter(store.root)


@pytest.mark.parametrize("descr", ["<f4", ">f4", "|b1"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 32], ids=len)
@pytest.mark.parametrize("fortran_order", [False, True])
def test_rank_0_and_empty(store, shape, descr, fortran_order):
    array = np.ones(shape, descr)
    stored = send(store, described(shape, descr, fortran_order) + array.tobytes())
    np.testing.assert_array_equal(stored, array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_npy(store, version):
    assert send(store, saved(np.arange(3), version)).tolist() == [0, 1, 2]


def test_any_byte_but_0_is_stored_as_1(store):
    assert send(store, described((3,), "|b1") + bytes([0, 2, 255])).tobytes() == bytes([0, 1, 1])


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        (saved(np.array([{}, None])), DtypeMismatch, "object array"),
        (saved(np.zeros(1, [("a", "O")])), DtypeMismatch, "object array"),
        (saved(np.zeros(1, [("a", "f4")])), DtypeMismatch, "V4"),
        (saved(np.array(["text"])), DtypeMismatch, "U4"),
        (saved(np.zeros(1, complex)), DtypeMismatch, "c16"),
        (saved(np.zeros(1, "V2")), DtypeMismatch, "bfloat16"),
        (described((-1,)), InvalidArgument, "dimension"),
        (described((1,) * 33), InvalidArgument, "rank 33"),
        (described((0, 2**62)), InvalidArgument, "empty"),
        (described((None,)), Malformed, "npy"),
        (b"", Malformed, "not an .npy file"),
        (b"\x93NUMPY\x09\x00" + bytes(99), Malformed, "not an .npy file"),
        (np.lib.format.magic(1, 1) + saved(np.zeros(9))[8:], Malformed, "not an .npy file"),
        (np.lib.format.magic(2, 1) + saved(np.zeros(9), (2, 0))[8:], Malformed, "not an .npy file"),
        (np.lib.format.magic(3, 255) + saved(np.zeros(9), (3, 0))[8:], Malformed, "not an .npy file"),
        (saved(np.zeros(9))[:50], Malformed, "cut short"),
        (saved(np.zeros(5000))[:-1], Malformed, "promises 40000 bytes"),
        (saved(np.zeros(5000, ">f8"))[:-1], Malformed, "promises 40000 bytes"),
        (saved(np.zeros(5000)) + b"x", Malformed, "promises 40000 bytes"),
        (saved(np.zeros(5)) + b"x", Malformed, "promises 40 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_leaves_the_old_tensor(store, body, error, words):
    put(store, "t", np.arange(2))
    for length in (None, len(body)):
        with pytest.raises(error, match=words):
            send(store, body, length)
    assert contents(store) == {"t": [0, 1]}
    assert not litter(store.root)


def test_closing_waits_for_the_step_under_way(store, monkeypatch):
    """A server that stops cancels the request, but not its thread, which would write to a descriptor's next owner."""
    each = Upload(store, "t", memoryview(described((2,))), None, Deadline())
    writing, go_on, write = threading.Event(), threading.Event(), staging.write_in_pieces
    monkeypatch.setattr(staging, "write_in_pieces", lambda *given: (writing.set(), go_on.wait(120), write(*given)))
    with ThreadPoolExecutor(2) as pool:
        adding = pool.submit(each.add, memoryview(bytes(4)))
        assert writing.wait(120)
        closed = pool.submit(each.close)
        try:
            with pytest.raises(TimeoutError):
                closed.result(0.05)
        finally:
            go_on.set()
        adding.result()
        closed.result()
    with pytest.raises(OSError, match="Bad file descriptor"):
        each.add(memoryview(bytes(4)))
    assert not litter(store.root)


def test_an_upload_that_fails_frees_its_disk_space_though_the_error_is_kept(store, monkeypatch):
    np.save(file := io.BytesIO(), np.ones(2**18, ">i4"))
    each = Upload(store, "t", file.getbuffer(), None, Deadline())
    monkeypatch.setattr(staging, "write_in_pieces", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    with closing(os.fdopen(os.dup(each._raw.fileno()))) as raw:
        with pytest.raises(StorageFull) as kept, closing(each):  # its traceback has the unconverted file mapped
            each.finish()
        assert kept.value.__traceback__
        assert os.fstat(raw.fileno()).st_blocks == 0
