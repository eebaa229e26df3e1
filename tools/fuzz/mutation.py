"""Changing a body as a tree of values. Most changes to its bytes break the syntax, and reach nothing behind it."""

import copy
import json
import math
from random import Random
from typing import Any

import msgpack

from opwire_ops.core import dtypes
from opwire_ops.graph import registry
from opwire_ops.graph.fields import ARGUMENT_KINDS
from opwire_ops.wire.open_inference.datatypes import DATATYPES
from tools.fuzz.seeds import encode
from tools.fuzz.targets import SEPARATOR

_EDGES = [
    sign * (2**bits + step) for bits in (7, 8, 16, 31, 32, 53, 60, 62, 63, 64) for step in (-1, 0) for sign in (1, -1)
]
_NUMBERS = [*[*range(-3, 5)] * 5, *_EDGES, 10**400, 0.5, -0.0, 1e308, 5e-324, math.nan, math.inf, -math.inf]
_ODD = [None, True, False, "", "\n", "\ud800", "y:1", b"", [], [[]], {}, [0], [1] * 32, {"ref": "t"}]
_WORDS = [list(dtypes.ALL), list(DATATYPES.values()), [op.op_name for op in registry.all_ops()]]
_KEYS = [*ARGUMENT_KINDS, "hash", "into", "backend", "seed", "shape", "data", "parameters"]


def mutate_values(data: bytes, random: Random) -> bytes | None:
    """`data` with a few values changed, or None if no part of it is a tree, or the new one cannot be written."""
    name, _, rest = data.partition(SEPARATOR)
    start, body = (name + SEPARATOR, rest) if registry.has(name.decode("latin-1")) else (b"", data)
    media = "json" if body[:1] in b"[{" else "msgpack"
    try:
        text, separator, tail = body.partition(SEPARATOR) if media == "json" else (body, b"", b"")
        tree = [json.loads(text) if media == "json" else msgpack.unpackb(text)]
        for _ in range(random.choice((1, 1, 2, 3))):
            _change(tree, random)
        return start + encode(tree[0], media) + separator + tail
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None


def _change(tree: list[Any], random: Random) -> None:
    places: list[tuple[Any, Any]] = [(tree, 0)]
    for holder, key in places:
        if isinstance(value := holder[key], list | dict):
            places += [(value, inner) for inner in (value if isinstance(value, dict) else range(len(value)))]
    values = [holder[key] for holder, key in places]
    if (tensors := [x for x in values if isinstance(x, dict) and "shape" in x]) and random.random() < 0.4:
        _remake(random.sample(tensors, random.randint(1, len(tensors))), random)
    else:
        holder, key = random.choice(places)
        holder[key] = copy.deepcopy(_another(holder[key], values, random))


def _another(value: Any, others: list[Any], random: Random) -> Any:
    if random.random() < 0.2:
        return random.choice([[value], random.choice(others), random.choice(_ODD), random.choice(_NUMBERS)])
    if isinstance(value, str):
        return random.choice(next((words for words in _WORDS if value in words), [x for x in others if type(x) is str]))
    if isinstance(value, list):
        return random.choice([value[1:], value[::-1], value + value[-1:], [*value, random.choice(_NUMBERS)]])
    if isinstance(value, dict):
        dropped = random.choice([*value, None])
        added = value | {random.choice(_KEYS): random.choice([[random.choice(_NUMBERS)], random.choice(others)])}
        return random.choice([added, {key: x for key, x in value.items() if key != dropped}])
    return not value if isinstance(value, bool) else random.choice(_NUMBERS)


def _remake(tensors: list[dict[str, Any]], random: Random) -> None:
    """One new dtype or shape for them all, with data to suit: an op's inputs must agree to get past its checks."""
    dtype = random.choice(dtypes.ALL)
    shape = [random.choice((0, 1, 1, 2, 3)) for _ in range(random.choice((0, 1, 1, 2, 2, 3, 4)))]
    if 0 in shape and random.random() < 0.5:
        shape.insert(random.randint(0, len(shape)), abs(random.choice(_EDGES)))
    retype, numbers = random.random() < 0.4, random.choice([(0, 1), (0, 1, 2, -1), _NUMBERS])
    for tensor in tensors:
        if retype:
            tensor.update({"datatype": DATATYPES[dtype]} if "datatype" in tensor else {"dtype": dtype})
        else:
            tensor["shape"] = list(shape)
        dims = tensor["shape"]
        if isinstance(dims, list) and all(type(dim) is int for dim in dims) and math.prod(dims) < 100:
            tensor["data"] = random.choices(numbers, k=math.prod(dims))
