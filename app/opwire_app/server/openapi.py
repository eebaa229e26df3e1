"""The OpenAPI document, written from the registry, since no route has a pydantic model to derive it from."""

import inspect
from functools import cache
from typing import Any, TypeAlias

from opwire_app import VERSION
from opwire_ops import dtypes, registry
from opwire_ops.describe import field_summary
from opwire_ops.fields import REQUIRED, Field, Input
from opwire_ops.op import Op
from opwire_ops.wire.writing import JSON, MSGPACK

Schema: TypeAlias = dict[str, Any]

_ARGUMENT_TYPES = {
    "i_args": "integer",
    "t_args": "number",
    "b_args": "boolean",
    "d_args": "string",
    "s_args": "string",
}
_TEXT: Schema = {"type": "string"}
_BACKEND: Schema = {"enum": ["auto", "numpy", "numba"], "default": "auto"}
_POOLING = {
    "inputs": {"table": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], "ids": [[0], [2]], "bags": [0, 0]},
    "nodes": [
        {"name": "rows", "op": {"name": "gather_nd"}, "inputs": ["table", "ids"]},
        {
            "name": "pooled",
            "op": {"name": "unsorted_segment_sqrt_n", "i_args": [1]},
            "inputs": ["rows", "bags"],
        },
    ],
    "outputs": ["pooled"],
    "grad": {"of": "pooled", "wrt": ["table"]},
}
_DIGAMMA = {"op": {"name": "digamma"}, "inputs": [{"dtype": "float32", "shape": [2], "data": [1, 2]}]}
_UNKNOWN_ROWS = {
    "op": {"name": "gather_nd"},
    "inputs": [{"dtype": "float32", "shape": [1000, 64]}, {"dtype": "int64", "shape": [None, 1]}],
}


@cache
def document() -> Schema:
    exec_or_graph = {"anyOf": [_ref("Exec"), _ref("Graph")]}
    name = {"name": "name", "in": "path", "required": True, "schema": _TEXT, "example": "gather_nd"}
    paths = {
        "/exec": _post("Run one op from its descriptor", _ref("Exec"), _DIGAMMA),
        "/graph": _post("Run a graph, and optionally its gradients", _ref("Graph"), _POOLING),
        "/infer": _post("Dtypes and shapes, without computing", exec_or_graph, _UNKNOWN_ROWS, "Inferred"),
        "/ops": _get("The schema of every op"),
        "/ops/{name}": _get("The schema of one op", parameters=[name]),
        "/health/live": _get("Whether the server answers"),
        "/health/ready": _get("Whether the common kernels are compiled; 503 until then"),
    }
    paths |= {f"/ops/{op.op_name}": _op_route(op) for op in registry.all_ops()}
    description = f"ND4J's tensor ops as a service. A body is `{JSON}` or, for speed, `{MSGPACK}`."
    return {
        "openapi": "3.1.0",
        "info": {"title": "opwire", "version": VERSION, "description": description},
        "paths": paths,
        "components": {"schemas": _components()},
    }


def _op_route(op: type[Op]) -> Schema:
    fields = op._fields.values()
    required = [field.name for field in fields if field.default is REQUIRED]
    schema = _object(*required, **{field.name: _field_schema(field) for field in fields}, backend=_BACKEND)
    summary, _, details = (inspect.getdoc(op) or "").partition("\n\n")
    listed = "\n".join(f"- `{field.name}`: {field_summary(field)}" for field in fields)
    return _post(
        summary.replace("`", ""),
        schema,
        op.examples[0].fields,
        tags=[op.__module__.rpartition(".")[2]],
        description=f"{details}\n\n{listed}".strip(),
        operationId=op.op_name,
    )


def _field_schema(field: Field) -> Schema:
    role = field.role
    schema = _ref("Tensor") if isinstance(role, Input) else {"type": _ARGUMENT_TYPES[role.kind]}
    return (_list(schema) if role.many else schema) | {"description": field_summary(field)}


def _post(summary: str, schema: Schema, example: object, reply: str = "Result", **more: Any) -> Schema:
    content = {JSON: {"schema": schema, "example": example}, MSGPACK: {"schema": schema}}
    body = {"required": True, "content": content}
    return {"post": _operation(summary, _ref(reply)) | {"requestBody": body} | more}


def _get(summary: str, **more: Any) -> Schema:
    return {"get": _operation(summary, {"type": "object"}) | more}


def _operation(summary: str, reply: Schema) -> Schema:
    responses = {
        "200": {"description": "Success", "content": {JSON: {"schema": reply}, MSGPACK: {"schema": reply}}},
        "default": {"description": "Any failure", "content": {JSON: {"schema": _ref("Error")}}},
    }
    return {"tags": ["service"], "summary": summary, "responses": responses}


def _components() -> Schema:
    shape = _list({"type": ["integer", "null"], "minimum": 0})
    data = {"examples": [[0]], "description": "A flat or nested list; in msgpack, also little-endian bytes in C order."}
    inferred = {"shapes": _list(shape), "dtypes": _list(_TEXT), "names": _list(_TEXT)}
    arguments = {kind: _list({"type": name}) for kind, name in _ARGUMENT_TYPES.items()}
    node = _object("name", "op", "inputs", name=_TEXT, op=_ref("Descriptor"), inputs=_list(_TEXT))
    return {
        "Tensor": {"anyOf": [_ref("TypedTensor"), _ref("UntypedTensor")]},
        "TypedTensor": _object("dtype", dtype=_TEXT | {"examples": list(dtypes.ALL)}, shape=shape, data=data),
        "UntypedTensor": {
            "description": "A number or nested lists of them, which takes the dtype that the op needs.",
            "anyOf": [_list({}), {"type": ["number", "boolean"]}, {"enum": ["NaN", "Infinity", "-Infinity"]}],
        },
        "Descriptor": _object(name=_TEXT, hash={"type": ["string", "integer"]}, **arguments),
        "Exec": _object("op", "inputs", op=_ref("Descriptor"), inputs=_list(_ref("Tensor")), backend=_BACKEND),
        "Graph": _object(
            inputs={"type": "object", "additionalProperties": _ref("Tensor")},
            nodes=_list(node),
            outputs=_list(_TEXT),
            grad=_object("of", "wrt", of=_TEXT, wrt=_list(_TEXT), seed=_TEXT),
            backend=_BACKEND,
        ),
        "Inferred": _object("shapes", "dtypes", **inferred),
        "Result": _object(
            "outputs",
            "shapes",
            "dtypes",
            "backend",
            outputs=_list(_ref("TypedTensor")),
            backend={"enum": ["numpy", "numba", "mixed"]},
            **inferred,
        ),
        "Error": _object("error", "code", error=_TEXT, code=_TEXT),
    }


def _object(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
