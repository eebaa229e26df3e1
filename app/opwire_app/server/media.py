"""Which of msgpack and JSON a request is in, and which it wants back."""

from collections.abc import Mapping
from functools import lru_cache

from opwire_ops.errors import UnsupportedMediaType, show
from opwire_ops.wire.writing import JSON, MSGPACK

_TYPES = {JSON: JSON, MSGPACK: MSGPACK, "application/x-msgpack": MSGPACK, "application/vnd.msgpack": MSGPACK}


def request_type(headers: Mapping[str, str]) -> str:
    """Any web page can post a form, plain text or an untyped body to a local server, so those are refused."""
    if (encoding := headers.get("content-encoding", "identity").lower()) != "identity":
        raise UnsupportedMediaType(f"Content-Encoding is {show(encoding)}; send the body uncompressed")
    declared = headers.get("content-type", "")
    if media := _TYPES.get(declared.partition(";")[0].strip().lower()):
        return media
    found = f"is {show(declared)}" if declared else "is missing"
    raise UnsupportedMediaType(f"the Content-Type header {found}; set it to {JSON} or {MSGPACK}")


@lru_cache(maxsize=64)
def reply_type(accept: str, default: str) -> str:
    """The `default`, unless `accept` names the other type and likes it better."""
    weights = {default: 0.0}
    for entry in accept.lower().replace(" ", "").split(","):
        name, _, parameters = entry.partition(";")
        if name in _TYPES:
            weights[_TYPES[name]] = _weight(parameters.partition("q=")[2].partition(";")[0])
    return max(weights, key=weights.__getitem__)


def _weight(quality: str) -> float:
    try:
        return float(quality)
    except ValueError:
        return 1.0
