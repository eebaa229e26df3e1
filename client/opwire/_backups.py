"""The calls that copy a server's store into a folder, and back."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import httpx

from opwire import _calls, _decoding
from opwire._calls import Call, Writes
from opwire._encoding import Body
from opwire._retries import KEYS_HEADER
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.store.archive import pack
from opwire_ops.store.layout import Contents
from opwire_ops.store.unpacking import check_destination, unpack

Folder: TypeAlias = str | os.PathLike[str]
# Takes a transfer's size, if that is known, and gives a function through which to pass its chunks.
Progress: TypeAlias = Callable[[int | None], AbstractContextManager[Callable[[Any], Iterator[Any]]]]

_TAR = "application/x-tar"


def backup(folder: Folder, prefix: str, progress: Progress = lambda _: nullcontext(iter)) -> Call[Contents]:
    def consume(chunks: Iterator[bytes], headers: httpx.Headers) -> Contents:
        if prefix and KEYS_HEADER not in headers:  # prefixes came in the same release as keys
            raise InvalidArgument("the server is too old to take a prefix; upgrade it, or back up all of its store")
        with progress(_decoding.size(headers)) as track:
            return unpack(track(chunks), destination)

    check_destination(destination := _path(folder))
    return _calls.download(f"/backup?{_query(prefix)}&checksums=true", _TAR, consume)


def restore(folder: Folder, prefix: str, progress: Progress = lambda _: nullcontext(iter)) -> Call[Contents]:
    def pieces() -> Iterator[bytes]:
        with closing(pack(source, prefix)) as archive, progress(archive.size) as track:
            yield from track(archive.chunks)

    path, source = f"/restore?{_query(prefix)}", _path(folder)
    with closing(pack(source, prefix)) as archive:
        return Call("POST", path, _decoding.entry, Body(_TAR, archive.size, pieces), Writes.KEYED, streamed=True)


def _path(folder: Folder) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise InvalidArgument(f"folder is {show(folder)}, expected a path")
    return Path(folder).expanduser()


def _query(prefix: str) -> httpx.QueryParams:
    if not (isinstance(prefix, str) and prefix.isprintable()):
        raise InvalidArgument(f"prefix is {show(prefix)}, expected the text that names start with")
    return httpx.QueryParams(prefix=prefix)
