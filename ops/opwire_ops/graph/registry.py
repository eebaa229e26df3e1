"""Every op class, by name, lower-case name and synonym, and by the hash of each. Defining a class enters it here.

A user's op takes a name from a built-in op, so that no release can take it from the user. Every built-in op also
answers to `opwire.<name>`, and one that has lost its name goes by that.
"""

from typing import TYPE_CHECKING

from opwire_ops.core.errors import UnknownOp, show, suggest
from opwire_ops.core.hashing import op_hash

if TYPE_CHECKING:
    from opwire_ops.graph.op import Op

_PREFIX = "opwire."

_OPS: dict[str | int, type["Op"]] = {}
_BUILT_IN: dict[str, type["Op"]] = {}  # by prefixed name


def register(op: type["Op"]) -> None:
    names = [op.op_name, *op._synonyms]
    for name in names:
        other = _OPS.get(name)
        if other and not is_built_in(other) and name in (other.op_name, *other._synonyms):
            raise TypeError(f"{op.__name__} takes {name!r}, which is {other.__name__}'s")
    for name in names:
        if (other := _OPS.get(name)) and other.op_name == name:
            other._take_name(_PREFIX + name)
            _enter(other.op_name, other)
        _enter(name, op)
    if op.op_name.lower() not in _OPS:
        _enter(op.op_name.lower(), op)


def _enter(name: str, op: type["Op"]) -> None:
    _OPS[name] = _OPS[op_hash(name)] = op


def close_catalog() -> None:
    """Make the ops that are defined so far the built-in ones. All later ops are users'."""
    _BUILT_IN.update((_PREFIX + op.op_name, op) for op in all_ops())


def is_built_in(op: type["Op"]) -> bool:
    return _BUILT_IN.get(_PREFIX + op.op_name.removeprefix(_PREFIX)) is op


def built_in(name: str) -> type["Op"]:
    """The built-in op of this name, whatever users have defined."""
    return _BUILT_IN[_PREFIX + name.removeprefix(_PREFIX)]


def find(name_or_hash: str | int) -> type["Op"]:
    if op := _OPS.get(name_or_hash):
        return op
    if not isinstance(name_or_hash, str):
        raise UnknownOp(f"no op has the hash {show(name_or_hash)}")
    if op := _BUILT_IN.get(name_or_hash):
        return op
    names = (key for key in _OPS if isinstance(key, str))
    raise UnknownOp(f"there is no op {show(name_or_hash)}{suggest(name_or_hash, names)}")


def has(name: str) -> bool:
    return name in _OPS or name in _BUILT_IN


def all_ops() -> list[type["Op"]]:
    return sorted(set(_OPS.values()), key=lambda op: op.op_name.lower())
