"""The stamp in a shard's folder, which says which of how many shards its data belongs to."""

from pathlib import Path

import msgspec

from opwire_ops.core.atomic_write import written_atomically
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.store.layout import all_files

_STAMP = ".opwire/shard.json"
_FORMAT = 1


class Stamp(msgspec.Struct):
    """A shard's place among the others."""

    shard: int
    shards: int
    format: int = _FORMAT


def check_folder(folder: Path, expected: Stamp) -> None:
    """Raises `InvalidArgument` unless the folder is this shard's, or is yet to be anyone's."""
    subject = f"the folder {show(str(folder))} of shard {expected.shard}"
    if not folder.is_dir():
        raise InvalidArgument(f"{subject} is not a folder on this node; make it, or mount its volume")
    if not is_stamped(folder):
        if all_files(folder):
            raise InvalidArgument(f"{subject} holds one server's store; start on empty folders, and restore into them")
        return
    try:
        found = msgspec.json.decode((folder / _STAMP).read_bytes(), type=Stamp)
    except msgspec.DecodeError as error:
        raise InvalidArgument(f"{subject} has a damaged {_STAMP}: {error}") from None
    if found.format != _FORMAT:
        raise InvalidArgument(f"{subject} has format {found.format}, which needs a later opwire")
    if found.shards != expected.shards:
        raise InvalidArgument(
            f"{subject} was written as one of {found.shards} shards, but the config lists {expected.shards}; "
            "to change their number, back up and then restore into empty folders"
        )
    if found.shard != expected.shard:
        raise InvalidArgument(
            f"{subject} holds the data of shard {found.shard}; list each folder once, in the first order"
        )


def is_stamped(folder: Path) -> bool:
    return (folder / _STAMP).exists()


def write_stamp(folder: Path, stamp: Stamp) -> None:
    check_folder(folder, stamp)
    with written_atomically(folder / _STAMP) as partial:
        partial.write_bytes(msgspec.json.encode(stamp))
