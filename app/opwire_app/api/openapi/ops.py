"""The routes that run ops, with one for each op of the registry."""

import inspect

from opwire_app.api.openapi.components import ARGUMENT_TYPES, OPTIONS
from opwire_app.api.openapi.parts import OBJECT, Schema, encoded, in_path, list_of, operation, record, ref
from opwire_ops.graph import registry
from opwire_ops.graph.describe import field_summary
from opwire_ops.graph.fields import REQUIRED, Field, Input
from opwire_ops.graph.op import Op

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


def general_paths() -> Schema:
    def post(summary: str, body: Schema, example: Schema, reply: str = "Result") -> Schema:
        return {"post": operation("service", summary, encoded(ref(reply)), encoded(body, example))}

    either = {"anyOf": [ref("Exec"), ref("Graph")]}
    one = operation("service", "The schema of one op", encoded(OBJECT), parameters=in_path(name="gather_nd"))
    return {
        "/exec": post("Run one op from its descriptor", ref("Exec"), _DIGAMMA),
        "/graph": post("Run a graph, and optionally its gradients", ref("Graph"), _POOLING),
        "/infer": post("Dtypes and shapes, without computing", either, _UNKNOWN_ROWS, "Inferred"),
        "/ops": {"get": operation("service", "The schema of every op", encoded(OBJECT))},
        "/ops/{name}": {"get": one},
    }


def op_paths() -> Schema:
    return {f"/ops/{op.op_name}": {"post": _op_route(op)} for op in registry.all_ops()}


def _op_route(op: type[Op]) -> Schema:
    fields = op._fields.values()
    required = [field.name for field in fields if field.default is REQUIRED]
    schema = record(*required, **{field.name: _field_schema(field) for field in fields}, **OPTIONS)
    summary, _, details = (inspect.getdoc(op) or "").partition("\n\n")
    listed = "\n".join(f"- `{field.name}`: {field_summary(field)}" for field in fields)
    return operation(
        op.__module__.rpartition(".")[2],
        summary.replace("`", ""),
        encoded(ref("Result")),
        encoded(schema, op.examples[0].fields),
        description=f"{details}\n\n{listed}".strip(),
        operationId=op.op_name,
    )


def _field_schema(field: Field) -> Schema:
    role = field.role
    schema = ref("Tensor") if isinstance(role, Input) else {"type": ARGUMENT_TYPES[role.kind]}
    return (list_of(schema) if role.many else schema) | {"description": field_summary(field)}
