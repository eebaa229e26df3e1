"""The schemas that routes share."""

from typing import get_args

from opwire_app.api.openapi.parts import TEXT, Schema, list_of, record, ref
from opwire_ops.core import dtypes
from opwire_ops.core.names import STORED_NAME
from opwire_ops.runtime.planning import Backend

ARGUMENT_TYPES = {
    "i_args": "integer",
    "t_args": "number",
    "b_args": "boolean",
    "d_args": "string",
    "s_args": "string",
}
OPTIONS: dict[str, Schema] = {
    "backend": {"enum": get_args(Backend), "default": "auto"},
    "into": list_of({"type": ["string", "null"]}) | {"description": "For each output, a name to store it under."},
}


def schemas() -> Schema:
    shape = list_of({"type": ["integer", "null"], "minimum": 0})
    data = {"examples": [[0]], "description": "A flat or nested list; in msgpack, also little-endian bytes in C order."}
    inferred = {"shapes": list_of(shape), "dtypes": list_of(TEXT), "names": list_of(TEXT)}
    arguments = {kind: list_of({"type": name}) for kind, name in ARGUMENT_TYPES.items()}
    node = record("name", "op", "inputs", name=TEXT, op=ref("Descriptor"), inputs=list_of(TEXT))
    named = {"type": "object", "additionalProperties": ref("Tensor")}
    stored = TEXT | {"pattern": f"^{STORED_NAME}$"}
    return {
        "Tensor": {"anyOf": [ref("TypedTensor"), ref("UntypedTensor"), ref("StoredTensor")]},
        "StoredTensor": record("ref", ref=stored),
        "TypedTensor": record("dtype", dtype=TEXT | {"examples": list(dtypes.ALL)}, shape=shape, data=data),
        "UntypedTensor": {
            "description": "A number or nested lists of them, which takes the dtype that the op needs.",
            "anyOf": [list_of({}), {"type": ["number", "boolean"]}, {"enum": ["NaN", "Infinity", "-Infinity"]}],
        },
        "Descriptor": record(name=TEXT, hash={"type": ["string", "integer"]}, **arguments),
        "Exec": record("op", "inputs", op=ref("Descriptor"), inputs=list_of(ref("Tensor")), **OPTIONS),
        "Graph": record(
            inputs=named,
            nodes=list_of(node),
            outputs=list_of(TEXT),
            grad=record("of", "wrt", of=TEXT, wrt=list_of(TEXT), seed=TEXT),
            **OPTIONS,
        ),
        "Run": record(inputs=named, **OPTIONS),
        "Inferred": record("shapes", "dtypes", **inferred),
        "Result": record(
            "outputs",
            "shapes",
            "dtypes",
            "backend",
            outputs=list_of({"anyOf": [ref("TypedTensor"), ref("StoredTensor")]}),
            backend={"enum": ["numpy", "numba", "mixed"]},
            **inferred,
        ),
        "Error": record("error", "code", error=TEXT, code=TEXT),
    }
