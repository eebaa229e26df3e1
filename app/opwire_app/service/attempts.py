"""A request that has an idempotency key, and what is remembered of it if it writes."""

from typing import Any

import msgspec
import xxhash

from opwire_ops.core.errors import InvalidArgument, show


class Note(msgspec.Struct, array_like=True):
    """What a receipt says of the request that made the write, and of its reply."""

    target: int  # the checksum of its method, path and query
    body: int | None  # the checksum of its body, if that was read
    has_reply: bool
    reply: Any


class Attempt:
    """One try at a write. It is the receipt that commits with that write."""

    def __init__(self, key: str, target: bytes) -> None:
        self.key, self._target = key, xxhash.xxh3_64_intdigest(target)
        self._body, self._has_body = xxhash.xxh3_64(), False
        self._has_reply, self._reply = False, None
        self.is_repeat = False  # set by an ingress whose shards have all made the write already

    def add_to_body(self, chunk: bytes) -> None:
        self._body.update(chunk)
        self._has_body |= bool(chunk)

    def will_reply(self, reply: Any) -> None:
        self._has_reply, self._reply = True, reply

    @property
    def note(self) -> bytes:
        body = self._body.intdigest() if self._has_body else None
        return msgspec.msgpack.encode(Note(self._target, body, self._has_reply, self._reply))

    def require_same(self, first: Note, *, compare_bodies: bool = True) -> None:
        """Raises `InvalidArgument` unless this is the request that the note was made of."""
        if first.target != self._target or (compare_bodies and first.body not in (None, self._body.intdigest())):
            raise InvalidArgument(
                f"Idempotency-Key {show(self.key)} was used for a request with another method, path or body; "
                "give each write a key of its own"
            )
