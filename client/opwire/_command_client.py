"""All that the `opwire` command takes from the SDK beyond its public names. It is no part of the public interface."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

from opwire import _calls
from opwire._client import Client
from opwire._messages import Reply
from opwire._replies import Entry
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import ConnectionFailed, show
from opwire_ops.wire.writing import NPY, Piece

# Each is called anew for each attempt.
Watch: TypeAlias = Callable[[Iterable[Piece]], Iterable[Piece]]
Save: TypeAlias = Callable[[Iterator[bytes], int | None], None]  # takes a body and its size, which a proxy may hide


class CommandClient(Client):
    def upload(self, name: str, array: Array, watch: Watch) -> None:
        """As `put`, with the body passed through `watch` as it is sent."""
        call = _calls.put(name, array)
        body = call.body
        self._send(replace(call, body=replace(body, pieces=lambda: watch(body.pieces()))))

    def download(self, name: str, save: Save) -> None:
        """A stored tensor as an `.npy` file, which is never all in memory."""

        def read(reply: Reply) -> None:
            if (media := reply.headers.get("content-type")) != NPY:
                raise ConnectionFailed(f"the server sent {show(media)}, not an .npy file as an opwire server does")
            save(reply.chunks(), _size(reply))

        self._exchange(_calls.download(name), read)

    def download_store(self, save: Save) -> None:
        """The whole store as a tar archive."""
        self._exchange(_calls.download_store(), lambda reply: save(reply.chunks(), _size(reply)))

    def get_graph(self, name: str) -> Entry:
        """A saved graph as it is on the wire."""
        return self._send(_calls.get_graph(name))


def _size(reply: Reply) -> int | None:
    length = reply.headers.get("content-length")
    return None if length is None else int(length)
