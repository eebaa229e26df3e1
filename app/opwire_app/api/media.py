"""Which media type a request is in, and which it wants back."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fastapi import Request

from opwire_ops.core.errors import UnsupportedMediaType, show
from opwire_ops.wire.writing import JSON, MSGPACK, NPY

_SYNONYMS = {"application/x-msgpack": MSGPACK, "application/vnd.msgpack": MSGPACK, "application/x-npy": NPY}
_QUALITY = re.compile(r"q=([01]?\.?[0-9]+)\.?")


class ReplyFormat(NamedTuple):
    """A reply's media type, and for JSON, whether 64-bit integers go as strings."""

    media: str
    quote_int64: bool = False


def declared_type(request: Request) -> str:
    """The `Content-Type`, in our spelling and without its parameters."""
    media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return _SYNONYMS.get(media, media)


def body_type(request: Request, *, files: bool = False) -> str:
    """The body's type. Any web page can post a form, plain text or an untyped body here, so those are refused."""
    if (media := declared_type(request)) in (JSON, MSGPACK) or (files and media == NPY):
        return media
    found = f"is {show(declared)}" if (declared := request.headers.get("content-type")) else "is missing"
    also = f", or to {NPY} for an .npy file" if files else ""
    raise UnsupportedMediaType(f"the Content-Type header {found}; set it to {JSON} or {MSGPACK}{also}")


def reply_format(request: Request) -> ReplyFormat:
    """JSON or msgpack: that of the request's body, unless `Accept` prefers the other."""
    sent_msgpack = request.method in ("POST", "PUT") and declared_type(request) == MSGPACK
    return acceptable(request, (MSGPACK, JSON) if sent_msgpack else (JSON, MSGPACK))[0]


def acceptable(request: Request, offered: tuple[str, ...]) -> Sequence[ReplyFormat]:
    """The offered types that `Accept` allows, the best liked first. If it allows none, that is the first offered."""
    return _ranked(",".join(request.headers.getlist("accept")), offered)


@lru_cache(maxsize=64)
def _ranked(accept: str, offered: tuple[str, ...]) -> Sequence[ReplyFormat]:
    ranges = {}
    for entry in accept.lower().replace(" ", "").replace('"', "").split(","):
        name, *parameters = entry.split(";")
        ranges[_SYNONYMS.get(name, name)] = parameters
    liking: dict[ReplyFormat, tuple[float, bool]] = {}
    for media in offered:
        # The most specific range decides, and a type that is named beats one that a wildcard allows as much.
        if name := next((each for each in (media, "application/*", "*/*") if each in ranges), ""):
            quality = next((float(match[1]) for match in map(_QUALITY.fullmatch, ranges[name]) if match), 1.0)
            if quality:
                liking[ReplyFormat(media, "int64=string" in ranges[name])] = quality, name == media
    return sorted(liking, key=liking.__getitem__, reverse=True) or [ReplyFormat(offered[0])]
