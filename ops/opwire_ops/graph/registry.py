"""Every op class, by name, synonym and hash. Defining a class enters it here."""

from typing import TYPE_CHECKING

from opwire_ops.core.errors import UnknownOp, show, suggest

if TYPE_CHECKING:
    from opwire_ops.graph.op import Op

_OPS: dict[str | int, type["Op"]] = {}


def register(op: type["Op"]) -> None:
    keys: list[str | int] = [op.op_name, op.op_hash, *op.schema["synonyms"]]
    if taken := [key for key in keys if key in _OPS]:
        raise TypeError(f"{op.__name__} takes {taken[0]!r}, which is {_OPS[taken[0]].__name__}'s")
    _OPS.update(dict.fromkeys(keys, op))


def find(name_or_hash: str | int) -> type["Op"]:
    if op := _OPS.get(name_or_hash):
        return op
    if not isinstance(name_or_hash, str):
        raise UnknownOp(f"no op has the hash {show(name_or_hash)}")
    names = (key for key in _OPS if isinstance(key, str))
    raise UnknownOp(f"there is no op {show(name_or_hash)}{suggest(name_or_hash, names)}")


def has(name: str) -> bool:
    return name in _OPS


def all_ops() -> list[type["Op"]]:
    return sorted(set(_OPS.values()), key=lambda op: op.op_name)
