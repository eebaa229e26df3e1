"""Reading JSON."""

import codecs
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from msgspec import Raw

from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.errors import DtypeMismatch, Malformed, show
from opwire_ops.core.untyped import Untyped, from_flat, join, ragged
from opwire_ops.wire.values import Allowance, Scalar, Value, check_nesting, repeated, too_many

_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[],"))
_NON_FINITE_RUN = re.compile(rb'(?:NaN|Infinity|-Infinity)[^"]*')
_NEGATIVE_ZERO = re.compile(rb"-0(?<![eE]-0)(?=[],])")  # as Go and jq write that float
_QUOTED_INTEGER = re.compile(rb'"(0|-?[1-9][0-9]{0,19})"')
_QUOTING_HINT = '; integers may be quoted in a 64-bit tensor, as in {"dtype": "int64", "data": ["7"]}'
_COMMA = re.compile(b",")
_FAULT = re.compile(r"(?<=malformed: ).* \(byte (?P<position>[0-9]+)\)")
_FEW_ITEMS = 16  # that a list is first read with room for
_EXCERPT = 40  # bytes of a body that a message quotes
_BLOCK = 1 << 16  # bytes that are worked on at one time; the copies of one block are too small to count
_BYTES_PER_MARK = 8  # of working memory that finding a shape takes, for each bracket and comma
_QUOTING_GROWTH = 7  # quoting a body's bare NaN and Infinity takes up to so many times its size

_decode_raw = msgspec.json.Decoder(Raw).decode


class _Key(str):
    """A type that msgspec does not know, so it calls a hook for each key."""


class _Stop(Exception):
    """Ends a decode from a hook, where msgspec would rewrite a ValueError as its own."""


_ENTRIES = dict[_Key, Raw]


class JsonValue(Value):
    """A value in a JSON body."""

    format = "JSON"
    _null = b"null"
    _scalar_decoder = msgspec.json.Decoder(Scalar)
    _takes_quoted_integers = False
    _scalars_decoder = msgspec.json.Decoder(list[Scalar])
    _forms: ClassVar = {ord("{"): "an object", ord("["): "a list"}

    @classmethod
    def root(cls, body: memoryview, allowance: Allowance) -> Self:
        if bytes(body[: len(codecs.BOM_UTF8)]) == codecs.BOM_UTF8:
            body = body[len(codecs.BOM_UTF8) :]
        if _may_have_bare_words(body):
            allowance.lease.reserve(room := _QUOTING_GROWTH * len(body), "JSON with NaN or Infinity")
            body = memoryview(_quote_non_finite(bytes(body)))
            allowance.lease.release(room - len(body))
        return super().root(body, allowance)

    @staticmethod
    def _checked(body: memoryview) -> Raw:
        try:
            return _decode_raw(body)
        except msgspec.DecodeError as error:
            raise _syntax_error(str(error), body) from None

    def _entries(self, most: int) -> dict[str, Raw]:
        keys: dict[str, None] = {}

        def count(_: type, key: str) -> _Key:
            if key in keys or len(keys) == most:
                raise _Stop(key)
            keys[key] = None
            return _Key(key)

        try:
            entries = msgspec.json.decode(self.raw, type=_ENTRIES, dec_hook=count)
        except _Stop as stop:
            raise (repeated(str(stop)) if str(stop) in keys else too_many(most)) from None
        return dict(zip(keys, entries.values(), strict=True))

    def _items(self, most: int) -> list[Raw]:
        room = _FEW_ITEMS
        while len(items := _first_items(self.raw, room)) == room and room <= most:
            room = min(16 * room, 1 << most.bit_length())
        if len(items) > most:
            raise too_many(most)
        return items

    def with_quoted_integers(self) -> "JsonValue":
        """The same value, in whose numbers `"12"` counts as 12."""
        quoted = _QUOTED_INTEGER.fullmatch(self.raw)
        value = JsonValue(quoted[1] if quoted else self.raw, self.allowance)
        value._takes_quoted_integers = True
        return value

    def numbers(self) -> Untyped:
        return from_flat([-0.0]).reshape(()) if bytes(self.raw[:3]) == b"-0" else super().numbers()

    def _numbers(self) -> Untyped:
        if len(self.raw) <= _BLOCK:
            shape = _shape_of(blocks := [self._compact(self.raw)], blocks[0].translate(None, _NOT_PUNCTUATION))
            return self._read(blocks, shape)
        lease, marks, blocks = self.allowance.lease, bytearray(), []
        lease.reserve(len(self.raw), "a copy of its JSON")
        for block in _cut_at_commas(self.raw):
            check_deadline()
            blocks.append(self._compact(block))
            more = blocks[-1].translate(None, _NOT_PUNCTUATION)
            lease.reserve(_BYTES_PER_MARK * len(more), "finding its shape")
            marks += more
        shape = _shape_of(blocks, bytes(marks))
        lease.release(_BYTES_PER_MARK * len(marks))
        del marks
        numbers = self._read(blocks, shape)
        lease.release(len(self.raw))
        return numbers

    def _compact(self, block: memoryview) -> bytes:
        """The block with nothing but numbers, brackets and commas."""
        text = bytes(block)
        if self._takes_quoted_integers and b'"' in text:
            text = b"".join(_QUOTED_INTEGER.split(text))
        _require_numbers(text)
        return text.translate(None, b" \t\r\n")

    def _read(self, blocks: list[bytes], shape: list[int]) -> Untyped:
        self.allowance.hold_numbers(math.prod(shape))
        return join(_numbers_in([] if 0 in shape else blocks)).reshape(shape)


def _syntax_error(complaint: str, body: memoryview) -> Malformed:
    """msgspec's complaint with the text around the fault, which shows up a comment, a single quote or UTF-16."""
    if fault := _FAULT.search(complaint):
        excerpt = body[max(0, int(fault["position"]) - _EXCERPT // 2) :][:_EXCERPT]
        complaint = f"{fault[0]}, near {show(str(excerpt, errors='replace'))}"
    return Malformed(f"not valid JSON in UTF-8: {complaint}")


def _first_items(raw: memoryview, room: int) -> list[Raw]:
    return list(filter(None, msgspec.structs.astuple(_decoder_of_first_items(room).decode(raw))))


@cache
def _decoder_of_first_items(room: int) -> msgspec.json.Decoder[Any]:
    """A decoder that keeps the first `room` items of a list and skips the rest; `list[Raw]` has no such bound."""
    fields = [(f"item{position}", Raw, Raw()) for position in range(room)]
    return msgspec.json.Decoder(msgspec.defstruct("Items", fields, array_like=True))


def _may_have_bare_words(body: memoryview) -> bool:
    for start in range(0, len(body), _BLOCK):
        block = bytes(body[start : start + _BLOCK + len("Infinity")])
        if (b"N" in block and b"NaN" in block) or (b"I" in block and b"Infinity" in block):  # one byte is found faster
            return True
    return False


def _quote_non_finite(text: bytes) -> bytearray:
    """Python's bare NaN and Infinity as the strings that strict JSON has for them."""
    unescaped = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")  # every quote left opens or closes a string
    result, done, quotes = bytearray(), 0, 0
    for run in _NON_FINITE_RUN.finditer(unescaped):
        start, end = run.span()
        quotes += unescaped.count(b'"', done, start)
        part = text[start:end]
        if quotes % 2 == 0:
            part = part.replace(b"NaN", b'"NaN"').replace(b"Infinity", b'"Infinity"').replace(b'-"I', b'"-I')
        result += text[done:start]
        result += part
        done = end
    result += text[done:]
    return result


def _cut_at_commas(text: memoryview) -> Iterator[memoryview]:
    """Blocks that each end with a comma, but for the last."""
    start = 0
    while comma := _COMMA.search(text, start + _BLOCK):
        yield text[start : comma.end()]
        start = comma.end()
    yield text[start:]


def _require_numbers(text: bytes) -> None:
    """Refuses objects and strings, whose brackets and commas would be taken for those of the lists."""
    if b"{" in text:
        raise DtypeMismatch("expected a number, got an object")
    if b'"' in text:
        text = text.replace(b'"NaN"', b"").replace(b'"Infinity"', b"").replace(b'"-Infinity"', b"")
        if (start := text.find(b'"') + 1) > 0:
            word = text[start : start + _EXCERPT].partition(b'"')[0].decode(errors="replace")
            hint = _QUOTING_HINT if _QUOTED_INTEGER.match(text, start - 1) else ""
            raise DtypeMismatch(f"expected a number, got the string {show(word)}{hint}")


def _shape_of(blocks: list[bytes], punctuation: bytes) -> list[int]:
    """The shape of nested lists, which are regular if their punctuation is that of their first items, repeated."""
    rank = len(head := blocks[0][:1024]) - len(head.lstrip(b"["))
    check_nesting(rank)
    shape: list[int] = []
    expected = b""
    for level in range(1, rank + 1):
        length = punctuation.find(b"]" * level) + level - (rank - level)  # of the first list at this level
        shape.insert(0, max(1, (length - 1) // (len(expected) + 1)))
        expected = b"[" + (expected + b",") * (shape[0] - 1) + expected + b"]"
    if empty := head.startswith(b"]", rank):  # "[]" and "[7]" have the same punctuation
        shape[-1] = 0
    is_mixed = sum(map(len, blocks)) > len(punctuation) if empty else any(b"[]" in block for block in blocks)
    if is_mixed or punctuation != expected:
        raise ragged(_shape_of_first_items(punctuation, rank, empty))
    return shape


def _shape_of_first_items(punctuation: bytes, rank: int, empty: bool) -> list[int]:
    """The shape that a ragged list's first items promise, for its error message."""
    marks = np.frombuffer(punctuation, np.uint8)
    depths = np.cumsum((marks == ord("[")).view(np.int8) - (marks == ord("]")), dtype=np.int8)
    shape = []
    for depth in range(1, rank + 1):
        inside = slice(depth, depth + int(np.argmax(depths[depth:] < depth)))
        shape.append(1 + int(np.count_nonzero((marks[inside] == ord(",")) & (depths[inside] == depth))))
    return [*shape[:-1], 0] if empty else shape


def _numbers_in(blocks: list[bytes]) -> Iterator[Untyped]:
    for position, block in enumerate(blocks):
        if position:
            check_deadline()
        flat = b"[%b]" % block.translate(None, b"[]").removesuffix(b",")
        try:
            numbers = msgspec.json.decode(_NEGATIVE_ZERO.sub(b"-0.0", flat))
        except msgspec.DecodeError:
            raise DtypeMismatch("a number is too large for every dtype") from None
        yield from_flat(numbers)
