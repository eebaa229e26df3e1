"""What the `opwire` command needs from the SDK beyond its public names. It is no part of the public interface."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import httpx

from opwire import _backups, _calls, _decoding
from opwire._backups import Progress
from opwire._calls import Call
from opwire._client import Client
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import ConnectionFailed, show
from opwire_ops.store.layout import Contents
from opwire_ops.wire.writing import NPY, Piece

Watch: TypeAlias = Callable[[Iterable[Piece]], Iterable[Piece]]
Save: TypeAlias = Callable[[Iterator[bytes], int | None], None]  # takes a body and its size, which a proxy may hide


class CommandClient(Client):
    """A `Client` that streams to and from files. It calls `watch` and `save` anew for each attempt."""

    def upload(self, name: str, array: Array, watch: Watch) -> None:
        """Stores a tensor as `put` does, and passes the body through `watch` as it is sent."""
        call = _calls.put(name, array)
        self._session.send(replace(call, body=replace(call.body, pieces=lambda: watch(call.body.pieces()))))

    def download(self, name: str, save: Save) -> None:
        """Passes a stored tensor to `save` as an `.npy` file, which is never all in memory."""

        def consume(chunks: Iterator[bytes], headers: httpx.Headers) -> None:
            if (media := headers.get("content-type")) != NPY:
                raise ConnectionFailed(f"the server sent {show(media)}, not an .npy file as an opwire server does")
            save(chunks, _decoding.size(headers))

        self._session.send(_calls.download(_calls.tensor_path(name), NPY, consume))

    def download_store(self, folder: Path, prefix: str, progress: Progress) -> Contents:
        """Does what `backup` does, and shows its progress."""
        return self._session.send(_backups.backup(folder, prefix, progress))

    def upload_store(self, folder: Path, prefix: str, progress: Progress) -> Contents:
        """Does what `restore` does, and shows its progress."""
        return self._session.send(_backups.restore(folder, prefix, progress))

    def get_graph(self, name: str) -> _decoding.Entry:
        """Returns a saved graph as it is on the wire."""
        return self._session.send(Call("GET", _calls.graph_path(name), _decoding.entry))
