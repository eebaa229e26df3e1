"""Reading msgpack. A `bin` value stays where it is in the body."""

import math
from collections.abc import Generator, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import msgpack
import msgspec
from msgspec import Raw

from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument
from opwire_ops.core.untyped import Untyped, flatten, from_flat, join, ragged
from opwire_ops.wire.values import Form, Scalar, Value, check_nesting, repeated, too_many

# By a value's first byte: its kind, and how many bytes after that one hold its length.
_HEADERS: dict[int, tuple[Form, int]] = {
    **dict.fromkeys(range(0x80, 0x90), ("an object", 0)),
    **dict.fromkeys(range(0x90, 0xA0), ("a list", 0)),
    0xC4: ("binary data", 1),
    0xC5: ("binary data", 2),
    0xC6: ("binary data", 4),
    0xDC: ("a list", 2),
    0xDD: ("a list", 4),
    0xDE: ("an object", 2),
    0xDF: ("an object", 4),
}
# By a token's first byte, unless that is all of it: its fixed size, and how much of that is the length of the rest.
_TOKENS = {
    **{first: (first - 0x9F, 0) for first in range(0xA0, 0xC0)},  # short strings
    **{first: (1 + (1 << first % 4), 0) for first in range(0xCA, 0xD4)},  # floats and integers
    **{first + step: (1 + (1 << step), 1 << step) for first in (0xC4, 0xD9) for step in range(3)},  # bin, strings
    **{first: (3 + 2 * (first % 2), 0) for first in range(0xDC, 0xE0)},  # the headers of long lists and objects
}
_SINGLE: tuple[Form, int] = ("a single value", 0)
_NOT_A_NUMBER = "expected a number, got an object, a string or binary data"
_BLOCK = 1 << 14  # numbers and lists that are Python objects at one time
_LONGEST = 16  # bytes that one of them can take

_decode_raw = msgspec.msgpack.Decoder(Raw).decode
_decode_items = msgspec.msgpack.Decoder(list[Raw]).decode
_decode_entries = msgspec.msgpack.Decoder(dict[str, Raw]).decode
_decode_bin_keyed = msgspec.msgpack.Decoder(dict[bytes, Raw]).decode


class MsgpackValue(Value):
    """A value in a msgpack body."""

    format = "msgpack"
    _null = b"\xc0"
    _scalar_decoder = msgspec.msgpack.Decoder(Scalar)
    _scalars_decoder = msgspec.msgpack.Decoder(list[Scalar])
    _forms: ClassVar = {first: form for first, (form, _) in _HEADERS.items()}

    def _header(self, offset: int = 0) -> tuple[Form, int, int]:
        """The kind and length of the value at `offset`, and where its contents start."""
        kind, size = _HEADERS.get(self.raw[offset], _SINGLE)
        start = offset + 1 + size
        return kind, int.from_bytes(self.raw[offset + 1 : start]) if size else self.raw[offset] & 0x0F, start

    def binary(self) -> memoryview:
        self._expect("binary data")
        return self.raw[self._header()[2] :]

    @staticmethod
    def _checked(body: memoryview) -> Raw:
        return _decode_raw(body)

    def _entries(self, most: int) -> dict[str, Raw]:
        _, count, start = self._header()
        if count > most:
            raise too_many(most)
        try:
            if count and self._header(start)[0] == "binary data":  # msgpack-numpy's keys
                entries = {key.decode(): raw for key, raw in _decode_bin_keyed(self.raw).items()}
            else:
                entries = _decode_entries(self.raw)
        except msgspec.ValidationError:
            raise InvalidArgument("the keys of an object must be strings") from None
        self.allowance.spend(start + sum(map(len, entries)))
        if len(entries) < count:
            raise repeated(self._repeated_key(count, start))
        return entries

    def _repeated_key(self, count: int, start: int) -> str:
        pairs = _decode_items(_list_header(2 * count) + self.raw[start:])
        keys = sorted(str(msgspec.msgpack.decode(raw)) for raw in pairs[::2])
        return next(key for key, following in pairwise(keys) if key == following)

    def _items(self, most: int) -> list[Raw]:
        if self._header()[1] > most:
            raise too_many(most)
        return _decode_items(self.raw)

    def _numbers(self) -> Untyped:
        shape: list[int] = []
        offset = 0
        while 0 not in shape and (header := self._header(offset))[0] == "a list" and len(shape) < 1024:
            shape.append(header[1])
            offset = header[2]
        check_nesting(len(shape))
        if _objects_in(shape) > len(self.raw):
            raise ragged(shape)
        self.allowance.hold_numbers(math.prod(shape))
        return join(map(from_flat, self._blocks(shape))).reshape(shape)

    def _blocks(self, shape: list[int], level: int = 0, offset: int = 0) -> Generator[Sequence[Any], None, int]:
        """The numbers of the list at `offset`, and then where it ends. Short parts are unpacked many at a time."""
        kind, length, offset = self._header(offset)
        if kind != "a list" or length != shape[level]:
            raise ragged(shape)
        part = shape[level + 1 :]
        step = _BLOCK // _objects_in(part)
        for done in range(0, length, step or 1):
            if done:
                check_deadline()
            if step:
                items, size = _unpack(self.raw[offset:], min(step, length - done), part, shape)
                offset += size
                yield flatten(items, shape, level + 1)
            else:
                offset = yield from self._blocks(shape, level + 1, offset)
        return offset


def is_all_binary_but(most: int, body: memoryview) -> bool:
    """Whether a body has at most so many bytes outside its `bin` values. It looks at no more than those."""
    position = outside = 0
    while position < len(body) and outside <= most:
        size, length_size = _TOKENS.get(first := body[position], (1, 0))
        length = int.from_bytes(body[position + 1 : position + 1 + length_size]) if length_size else 0
        position += size + length
        outside += size if 0xC4 <= first <= 0xC6 else size + length
        if 0xC7 <= first <= 0xC9 or 0xD4 <= first <= 0xD8:  # an extension type, which no request has
            return False
    return outside <= most


def _objects_in(shape: Sequence[int]) -> int:
    """The numbers and lists that a value of this shape is made of."""
    return sum(math.prod(shape[:level]) for level in range(len(shape) + 1))


def _unpack(data: memoryview, count: int, part: list[int], shape: list[int]) -> tuple[Sequence[Any], int]:
    """The next `count` values and their size in bytes, reading no more than values of shape `part` can take."""
    unpacker = msgpack.Unpacker(
        use_list=False, max_array_len=_BLOCK, max_map_len=0, max_str_len=_LONGEST, max_bin_len=0
    )
    unpacker.feed(header := _list_header(count))
    unpacker.feed(data[: count * _objects_in(part) * _LONGEST])
    try:
        return unpacker.unpack(), unpacker.tell() - len(header)
    except (msgpack.OutOfData, ValueError) as error:
        too_long = "max_array_len" in str(error) or (part and isinstance(error, msgpack.OutOfData))
        raise (ragged(shape) if too_long else DtypeMismatch(_NOT_A_NUMBER)) from None


def _list_header(count: int) -> bytes:
    return b"\xdd" + count.to_bytes(4)
