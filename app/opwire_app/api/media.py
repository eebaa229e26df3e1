"""Which media type a request is in, and which it wants back."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from opwire_ops.core.errors import UnsupportedMediaType, show
from opwire_ops.wire.writing import JSON, MSGPACK, NPY

ENCODERS: dict[str, Callable[[Any], bytes]] = {JSON: msgspec.json.encode, MSGPACK: msgspec.msgpack.encode}

_TYPES = {JSON: JSON, MSGPACK: MSGPACK, "application/x-msgpack": MSGPACK, "application/vnd.msgpack": MSGPACK}
_WITH_FILES = _TYPES | {NPY: NPY, "application/x-npy": NPY}


@lru_cache(maxsize=64)
def request_type(declared: str, encoding: str, *, files: bool = False) -> str:
    """Any web page can post a form, plain text or an untyped body to a local server, so those are refused."""
    require_uncompressed(encoding)
    if media := (_WITH_FILES if files else _TYPES).get(declared.partition(";")[0].strip().lower()):
        return media
    found = f"is {show(declared)}" if declared else "is missing"
    also = f", or to {NPY} for an .npy file" if files else ""
    raise UnsupportedMediaType(f"the Content-Type header {found}; set it to {JSON} or {MSGPACK}{also}")


def require_uncompressed(encoding: str) -> None:
    if encoding.lower() not in ("", "identity"):
        raise UnsupportedMediaType(f"Content-Encoding is {show(encoding)}; send the body uncompressed")


def reply_type(accept: str, default: str) -> str:
    return acceptable(accept, default)[0]


@lru_cache(maxsize=64)
def acceptable(accept: str, default: str, *, files: bool = False) -> tuple[str, ...]:
    """Those of our types that `accept` names, the best liked first, or else the `default`, which also wins a tie."""
    known, weights = _WITH_FILES if files else _TYPES, {default: 0.0}
    for entry in accept.lower().replace(" ", "").split(","):
        name, _, parameters = entry.partition(";")
        if name in known:
            weights[known[name]] = _weight(parameters.partition("q=")[2].partition(";")[0])
    liked = sorted((media for media in weights if weights[media] > 0), key=lambda media: -weights[media])
    return tuple(liked) or (default,)


def _weight(quality: str) -> float:
    try:
        return float(quality)
    except ValueError:
        return 1.0
