"""Reading a model's file, which is one protobuf message in either format, and finding the data files beside it."""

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


def data_file(model: Path, location: str) -> Path:
    """The file that a model names for its data. It must be in the model's folder, wherever its links lead.

    Hugging Face's cache keeps each file of an entry in `<entry>/blobs`, and links to it from `<entry>/snapshots/...`.
    So a link in the folder of such a model may also lead to the folder that the model's own link leads to.
    """
    folder, named = model.parent.resolve(), model.parent / location
    path, blobs = named.resolve(), model.resolve().parent
    is_cached = blobs.name == "blobs" and folder.is_relative_to(blobs.parent / "snapshots")
    is_own_blob = is_cached and path.parent == blobs and named.parent.resolve().is_relative_to(folder)
    if not (path.is_relative_to(folder) or is_own_blob):
        raise InvalidArgument(f"its data file {show(location)} is outside the model's folder")
    return path


def not_a(kind: str, path: Path) -> InvalidArgument:
    """Protobuf has no signature and no end mark, so a foreign file looks like a truncated one."""
    return InvalidArgument(f"{show(str(path))} is not {kind}, or it is truncated")
