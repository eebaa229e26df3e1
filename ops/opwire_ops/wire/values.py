"""A body that is decoded only as far as a reader asks, and only into what the reader expects.

Decoding a whole body first would let a few megabytes of empty lists become a gigabyte of Python objects.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar

import msgspec

from opwire_ops.core.errors import InvalidArgument, Malformed, TooLarge, show, unknown_field
from opwire_ops.core.limits import MAX_RANK
from opwire_ops.core.memory import Lease
from opwire_ops.core.untyped import Untyped, check_depth, from_flat

A = TypeVar("A")
R = TypeVar("R")
Form: TypeAlias = Literal["an object", "a list", "binary data", "a single value"]
Scalar: TypeAlias = bool | int | float | str | None

_MOST_FIELDS = 64  # more than any object has, so that a few strays get the better message


@dataclass
class Allowance:
    """What decoding one body may cost: its bytes outside `bin` values, and memory on its request's lease."""

    limit: int
    lease: Lease
    spent: int = 0

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > self.limit:
            raise TooLarge(
                f"the body has over {self.limit} bytes outside bin values (max_json_bytes); "
                "send tensors as bin, which the SDK does with arrays but not with lists"
            )

    def hold_numbers(self, count: int) -> None:
        self.lease.reserve(16 * count, "a list of numbers")  # as read, and again in their dtype


class Value(ABC):
    """The undecoded bytes of one value, already known to be well formed."""

    format: ClassVar[str]
    _null: ClassVar[bytes]
    _scalar_decoder: ClassVar[msgspec.json.Decoder[Any] | msgspec.msgpack.Decoder[Any]]
    _scalars_decoder: ClassVar[msgspec.json.Decoder[Any] | msgspec.msgpack.Decoder[Any]]
    _forms: ClassVar[Mapping[int, Form]]  # by a value's first byte

    def __init__(self, raw: msgspec.Raw | bytes | memoryview, allowance: Allowance) -> None:
        self.raw, self.allowance = memoryview(raw), allowance
        self.kind: Form = self._forms.get(self.raw[0], "a single value")

    @classmethod
    def root(cls, body: memoryview, allowance: Allowance) -> Self:
        """A whole body, after one pass that checks its syntax and keeps nothing."""
        if not body:
            raise Malformed(f"it is empty, expected {cls.format}")
        return cls(cls._decoded(cls._checked, body), allowance)

    @property
    def is_null(self) -> bool:
        return self.raw[:4] == self._null

    def entries(self, most: int = _MOST_FIELDS) -> dict[str, Self]:
        self._expect("an object")
        return {key: type(self)(raw, self.allowance) for key, raw in self._decoded(self._entries, most).items()}

    def items(self, most: int) -> list[Self]:
        self._expect("a list")
        return [type(self)(raw, self.allowance) for raw in self._decoded(self._items, most)]

    def scalar(self) -> Any:
        self._expect("a single value")
        self.allowance.spend(len(self.raw))
        return self._decoded(self._scalar_decoder.decode, self.raw)

    def scalars(self, most: int) -> list[Any]:
        if self.kind == "a list" and len(self.raw) <= most:  # so short that it can be decoded in one go
            with suppress(msgspec.MsgspecError, UnicodeDecodeError):
                scalars: list[Any] = self._scalars_decoder.decode(self.raw)
                self.allowance.spend(len(self.raw))
                return scalars
        return [item.scalar() for item in self.items(most)]

    def one_or_many(self, most: int) -> Any:
        """A single value, or a list of them."""
        return self.scalars(most) if self.kind == "a list" else self.scalar()

    def text(self) -> str:
        if not isinstance(value := self.scalar(), str):
            raise InvalidArgument(f"expected a string, got {show(value)}")
        return value

    def numbers(self) -> Untyped:
        """A number, or nested lists of numbers."""
        if self.kind != "a list":
            return from_flat([self.scalar()]).reshape(())
        self.allowance.spend(len(self.raw))
        return self._numbers()

    def _expect(self, kind: Form) -> None:
        if self.kind != kind:
            got = show(self.scalar()) if self.kind == "a single value" else self.kind
            raise InvalidArgument(f"expected {kind}, got {got}")

    @classmethod
    def _decoded(cls, decode: Callable[[A], R], argument: A) -> R:
        try:
            return decode(argument)
        except msgspec.ValidationError as error:
            raise InvalidArgument(f"the value cannot be read: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Malformed(f"not valid {cls.format}: {error}") from None
        except RecursionError:
            raise too_deep() from None

    @staticmethod
    @abstractmethod
    def _checked(body: memoryview) -> msgspec.Raw: ...

    @abstractmethod
    def _entries(self, most: int) -> Mapping[str, msgspec.Raw]: ...

    @abstractmethod
    def _items(self, most: int) -> list[msgspec.Raw]: ...

    @abstractmethod
    def _numbers(self) -> Untyped: ...


def known_fields(fields: Mapping[str, Value], known: Collection[str], *required: str) -> dict[str, Value]:
    """The fields, checked by name. One that is null counts as left out, as many languages write it."""
    for name in fields:
        if name not in known:
            raise unknown_field(name, known)
    given = {name: value for name, value in fields.items() if not value.is_null}
    for name in required:
        if name not in given:
            raise InvalidArgument(f"the field {show(name)} is missing")
    return given


def check_nesting(depth: int) -> None:
    if depth > 2 * MAX_RANK:
        raise too_deep()
    check_depth(depth)


def too_deep() -> Malformed:
    return Malformed(f"nested too deeply; a tensor's rank is at most {MAX_RANK}")


def too_many(most: int) -> InvalidArgument:
    return InvalidArgument(f"it has more entries than the limit of {most}")


def repeated(key: str) -> InvalidArgument:
    return InvalidArgument(f"the name {show(key)} is a duplicate: it is given twice")
