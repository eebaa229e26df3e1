"""Reading a model's file, which is one protobuf message in either format."""

from pathlib import Path
from typing import Any

from opwire_ops.core.errors import InvalidArgument, show

_MAX_FILE_BYTES = 2**31  # protobuf's own limit


def read_message(path: Path, message: Any, kind: str, *, as_text: bool = False) -> None:
    """Fill `message` from a file that should be `kind`."""
    from google.protobuf import text_format  # type: ignore[import-untyped,unused-ignore]
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    try:
        if path.stat().st_size >= _MAX_FILE_BYTES:
            raise not_a(kind, path)
        content = path.read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read {show(str(path))}: {error.strerror}") from None
    try:
        if as_text:
            text_format.Parse(content, message)
        else:
            message.ParseFromString(content)
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError):
        raise not_a(kind, path) from None


def not_a(kind: str, path: Path) -> InvalidArgument:
    """Protobuf has no signature and no end mark, so a foreign file looks like a truncated one."""
    return InvalidArgument(f"{show(str(path))} is not {kind}, or it is truncated")
