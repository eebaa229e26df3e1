"""A backup's manifest, which has the size and the checksum of each of its files."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
import xxhash

from opwire_ops.core.errors import InvalidArgument
from opwire_ops.store import FORMAT
from opwire_ops.store.layout import FILE_PATTERN

MOST_BYTES = 2**26


class Summary(msgspec.Struct, frozen=True):
    """What a manifest says of one file."""

    size: int
    xxh3: str  # XXH3-64, as 16 hexadecimal digits


class Summing:
    """The summary of a file that passes by in pieces."""

    def __init__(self) -> None:
        self._size, self._hash = 0, xxhash.xxh3_64()

    def add(self, piece: bytes | memoryview) -> None:
        self._size += len(piece)
        self._hash.update(piece)

    @property
    def summary(self) -> Summary:
        return Summary(self._size, self._hash.hexdigest())


class _Stamp(msgspec.Struct):
    """The one field that every format has."""

    format: int


class _Manifest(_Stamp):
    """The file's fields."""

    files: dict[Annotated[str, msgspec.Meta(pattern=rf"\A(?:{FILE_PATTERN})\Z")], Summary]


def write_manifest(files: Mapping[str, Summary]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_Manifest(FORMAT, dict(files))), indent=1) + b"\n"


def read_manifest(text: bytes) -> dict[str, Summary]:
    """Each file's summary. Raises `InvalidArgument` if the manifest is damaged, or of a later format."""
    try:
        if (version := msgspec.json.decode(text, type=_Stamp).format) == FORMAT:
            return msgspec.json.decode(text, type=_Manifest).files
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"it is not a backup's manifest: {error}") from None
    raise InvalidArgument(f"it has format {version}, and this opwire reads {FORMAT}")


def differences(listed: Mapping[str, Summary], found: Mapping[str, Summary]) -> dict[str, str]:
    """What is wrong with each file that is not as the manifest lists it."""
    problems = {file: "it is missing" for file in listed if file not in found}
    for file, summary in found.items():
        if file not in listed:
            problems[file] = "the manifest does not list it"
        elif summary.size != listed[file].size:
            problems[file] = f"it has {summary.size} bytes, but had {listed[file].size} when the backup was taken"
        elif summary != listed[file]:
            problems[file] = "its checksum is wrong: it has changed since the backup was taken"
    return problems
