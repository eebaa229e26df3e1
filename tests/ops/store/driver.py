"""Using a store as the server does, with no server."""

import os
from contextlib import closing
from types import SimpleNamespace

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.spec import Spec
from opwire_ops.reference.patches import Patched, unchanged
from opwire_ops.store import tensor_file
from opwire_ops.store.layout import JOURNAL, LOCKS, STAGING, TABLE, TENSOR


def put(store, name, array):
    header = tensor_file.header(name, Spec(array.dtype, array.shape))
    put_file(store, TENSOR, name, header + dtypes.bytes_in(array))


def put_file(store, kind, name, data):
    with closing(store.stage(kind, name, len(data), Deadline())) as staged:
        staged.write(data)
        staged.finish()
        publish(store, kind, name, staged)


def publish(store, kind, name, staged):
    with store.transaction([], [name], Deadline(), kind) as transaction:
        transaction.publish(staged)


def remove(store, name, kind=TENSOR, keys=()):
    with store.transaction([], [name], Deadline(), kind) as transaction:
        transaction.receipts = receipts(keys)
        transaction.remove(kind, name)


def pin(store, name):
    with store.transaction([name], [], Deadline()) as transaction:
        return transaction.pin(TENSOR, name)


def get(store, name):
    with store.transaction([name], [], Deadline()) as transaction:
        return transaction.read(name).copy()


def contents(store):
    names = TENSOR.names(store.root)
    with store.transaction(names, [], Deadline()):  # which finishes a dead writer's work, and that may change the names
        pass
    return {name: get(store, name).tolist() for name in TENSOR.names(store.root)}


def write(store, deadline=None, keys=(), **values):
    """One transaction. A value is a whole array, or else rows and their new values, whose width says what a row is."""
    with store.transaction([], list(values), deadline or Deadline()) as transaction:
        for name, value in values.items():
            if isinstance(value, tuple):
                table = transaction.read(name)
                values[name] = Patched(table, np.array(value[0], np.int64), np.array(value[1], table.dtype))
        transaction.receipts = receipts(keys)
        transaction.write(values)


def append(store, name, more, keys=()):
    with store.transaction([], [name], Deadline()) as transaction:
        transaction.receipts = receipts(keys)
        transaction.write({name: unchanged(transaction.read(name)).appended(more)})


def write_table(store, name, change):
    """`change` gives the new values of some parts, from the parts as they are, or None if there is no such table."""
    with store.transaction([], [name], Deadline(), TABLE) as transaction:
        transaction.write_table(name, change(transaction.read_table(name) if transaction.has(TABLE, name) else None))


def receipts(keys):
    return [SimpleNamespace(key=key, note=key.encode()) for key in keys]


def inode(store, name):
    return (store.root / TENSOR.file(name)).stat().st_ino


def litter(root):
    return list((root / STAGING).iterdir())


def files(root):
    """What the folder holds, but for its empty lock files."""
    return {
        f"{folder}{entry.name}": (root / folder / entry.name).read_bytes()
        for folder in ("", ".opwire/", f"{LOCKS}/", f"{STAGING}/")
        for entry in os.scandir(root / folder)
        if entry.is_file() and entry.stat().st_size
    }


def lay_out(root, saved):
    """Make the folder hold `files` that were saved, each as a new file."""
    for file in files(root):
        path = root / file
        path.write_bytes(b"") if path.suffix == ".lock" or file == JOURNAL else path.unlink()
    for file, data in saved.items():
        (root / file).write_bytes(data)
