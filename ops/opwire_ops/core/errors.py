"""The failures that opwire reports: one class for each `code` of the HTTP contract."""

import difflib
import reprlib
from collections.abc import Iterable
from itertools import islice
from typing import ClassVar, Self


class OpwireError(Exception):
    """The base of every opwire failure. `code` is its name on the wire, `status` its HTTP status."""

    code: str = "internal"
    status: ClassVar[int] = 500

    def _at(self, place: str) -> Self:
        """Put `place` in front of the error's message, and return the error."""
        self.args = (f"{place}: {self}",)
        return self


class Malformed(OpwireError):
    """The body is not msgpack or JSON, or it is truncated or too deeply nested."""

    code, status = "malformed", 400


class Unauthorized(OpwireError):
    """The request has no token, or a wrong one."""

    code, status = "unauthorized", 401


class Forbidden(OpwireError):
    """The request writes, but has the read token or meets a read-only store."""

    code, status = "forbidden", 403


class UnknownOp(OpwireError):
    """No op has this name or hash."""

    code, status = "unknown_op", 404


class NotFound(OpwireError):
    """The server has no such route, stored tensor or saved graph."""

    code, status = "not_found", 404


class MethodNotAllowed(OpwireError):
    """The route does not take this HTTP method."""

    code, status = "method_not_allowed", 405


class AlreadyExists(OpwireError):
    """A table of this name exists, and so cannot be created."""

    code, status = "already_exists", 409


class AlreadyApplied(OpwireError):
    """The write was made by an earlier request with the same `Idempotency-Key`, whose outputs were not kept."""

    code, status = "already_applied", 409


class TooLarge(OpwireError):
    """The request could never fit within a size limit."""

    code, status = "too_large", 413


class UnsupportedMediaType(OpwireError):
    """The body is not declared as msgpack or JSON."""

    code, status = "unsupported_media_type", 415


class ShapeMismatch(OpwireError, ValueError):
    """Shapes do not fit together, a list is ragged, or data does not fill its shape."""

    code, status = "shape_mismatch", 422


class DtypeMismatch(OpwireError, TypeError):
    """A tensor has a dtype that the op cannot take, or a value that its dtype cannot hold."""

    code, status = "dtype_mismatch", 422


class IndexOutOfRange(OpwireError, IndexError):
    """An index or a segment id points outside its axis."""

    code, status = "index_out_of_range", 422


class InvalidArgument(OpwireError, ValueError):
    """Any other fault in a request, the fixed limits included."""

    code, status = "invalid_argument", 422


class Overloaded(OpwireError):
    """The server has no room for the request now; it is safe to send again."""

    code, status = "overloaded", 503


class Unfinished(OpwireError):
    """A write may be made on only some shards. Sending it again with the same idempotency key finishes it."""

    code, status = "unfinished", 503


class DeadlineExceeded(OpwireError):
    """The server gave up on the request at its `timeout`."""

    code, status = "deadline_exceeded", 504


class StorageFull(OpwireError):
    """The store's disk, or its limit, has no room for the write. Nothing was changed."""

    code, status = "storage_full", 507


class ConnectionFailed(OpwireError):
    """No opwire server answered."""

    code = "connection"


class within:
    """A context manager that puts `place` in front of the message of any `OpwireError` raised inside it."""

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, OpwireError):
            error._at(self._place)


def from_code(code: str, message: str) -> OpwireError:
    """The error that a server's reply describes. A code that this version does not know is kept as it is."""
    error = next((kind for kind in OpwireError.__subclasses__() if kind.code == code), OpwireError)(message)
    error.code = code
    return error


_MAX_NAMES_COMPARED = 1000  # comparing all the names of a large graph or store would take minutes
_MAX_FIELDS_LISTED = 16

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 140


def show(value: object) -> str:
    """A user's value as it goes into a message: quoted, on one line, and short however large it is."""
    return _brief.repr(value)


def suggest(word: str, known: Iterable[str]) -> str:
    """A message's ending that offers the known words nearest to a wrong one. It is empty if none is near."""
    nearest = difflib.get_close_matches(word[:64].lower(), islice(known, _MAX_NAMES_COMPARED), n=3, cutoff=0.6)
    return f"; did you mean {' or '.join(map(show, nearest))}?" if nearest else ""


def unknown_field(name: str, known: Iterable[str]) -> InvalidArgument:
    known = list(known)
    listed = ", ".join(known[:_MAX_FIELDS_LISTED]) + (", ..." if len(known) > _MAX_FIELDS_LISTED else "")
    return InvalidArgument(f"unknown field {show(name)} (the fields are {listed}){suggest(name, known)}")


def missing_extra(feature: str, extra: str) -> InvalidArgument:
    return InvalidArgument(f"{feature} needs the [{extra}] extra: pip install '.[{extra}]' in the opwire source")
