"""The OpenAPI document, written here and from the registry, since no route has a pydantic model."""

from functools import cache, partial

from opwire_app import VERSION
from opwire_app.api.openapi import components, ops
from opwire_app.api.openapi.parts import (
    BYTES,
    OBJECT,
    TEXT,
    Schema,
    encoded,
    in_path,
    list_of,
    operation,
    record,
    ref,
)
from opwire_ops.wire.writing import JSON, MSGPACK, NPY

_TABLE = {"dtype": "float32", "shape": [3, 2], "data": [1, 2, 3, 4, 5, 6]}
_LOOKUP = {
    "inputs": {"table": {"ref": "example"}, "ids": {"dtype": "int64", "shape": [None]}},
    "nodes": [{"name": "rows", "op": {"name": "gather"}, "inputs": ["table", "ids"]}],
    "outputs": ["rows"],
}
_INFERENCE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}


@cache
def document() -> Schema:
    description = f"ND4J's tensor ops as a service. A body is `{JSON}` or, for speed, `{MSGPACK}`."
    return {
        "openapi": "3.1.0",
        "info": {"title": "opwire", "version": VERSION, "description": description},
        "paths": ops.general_paths() | _status_paths() | _store_paths() | _open_inference_paths() | ops.op_paths(),
        "components": {
            "schemas": components.schemas(),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}, {}],  # if the server has one
    }


def _status_paths() -> Schema:
    status = partial(operation, "service")
    return {
        "/health/live": {"get": status("Whether the server answers", encoded(OBJECT))},
        "/health/ready": {"get": status("503 until the kernels are warm, and while stopping", encoded(OBJECT))},
        "/metrics": {"get": status("Prometheus metrics", {"text/plain": {"schema": TEXT}})},
    }


def _store_paths() -> Schema:
    store, summary, file = partial(operation, "store"), encoded(OBJECT), {NPY: {"schema": BYTES}}
    return {
        "/tensors": {"get": store("List the stored tensors", summary)},
        "/tensors/{name}": {
            "parameters": in_path(name="example"),
            "put": store("Store a tensor, or an .npy file", summary, encoded(ref("Tensor"), _TABLE) | file),
            "get": store("A stored tensor", encoded(ref("TypedTensor")) | file),
            "delete": store("Delete a stored tensor", None),
        },
        "/graphs": {"get": store("List the saved graphs", summary)},
        "/graphs/{name}": {
            "parameters": in_path(name="lookup"),
            "put": store(
                "Save a graph; the example needs the stored tensor above", summary, encoded(ref("Graph"), _LOOKUP)
            ),
            "get": store("A saved graph", encoded(ref("Graph"))),
            "delete": store("Delete a saved graph", None),
        },
        "/graphs/{name}/run": {
            "parameters": in_path(name="lookup"),
            "post": store(
                "Run a saved graph", encoded(ref("Result")), encoded(ref("Run"), {"inputs": {"ids": [2, 0]}})
            ),
        },
        "/backup": {"get": store("The whole store as of one moment", {"application/x-tar": {"schema": BYTES}})},
    }


def _open_inference_paths() -> Schema:
    v2, reply = partial(operation, "open inference"), {JSON: {"schema": OBJECT}}
    sizes = list_of({"type": "integer", "minimum": 0})
    tensor = record(
        "name", "datatype", "shape", name=TEXT, datatype=TEXT, shape=sizes, data=list_of({}), parameters=OBJECT
    )
    wanted = record("name", name=TEXT, parameters=OBJECT)
    query = record("inputs", id=TEXT, inputs=list_of(tensor), outputs=list_of(wanted), parameters=OBJECT)
    binary = {NPY: {"schema": BYTES}}
    infer = v2("Run an op or a saved graph", reply | binary, {JSON: {"schema": query, "example": _INFERENCE}} | binary)
    index = v2("List the models", {JSON: {"schema": list_of(OBJECT)}}, {JSON: {"schema": OBJECT, "example": {}}})
    paths: Schema = {
        "/v2": {"get": v2("The server's metadata", reply)},
        "/v2/health/live": {"get": v2("Whether the server answers", reply)},
        "/v2/health/ready": {"get": v2("Whether the server is ready", reply)},
        "/v2/repository/index": {"post": index},
    }
    for start, parameters in {
        "/v2/models/{name}": in_path(name="digamma"),
        "/v2/models/{name}/versions/{version}": in_path(name="digamma", version="1"),
    }.items():
        paths[start] = {"parameters": parameters, "get": v2("A model's metadata", reply)}
        paths[f"{start}/ready"] = {"parameters": parameters, "get": v2("Whether a model can run", reply)}
        paths[f"{start}/infer"] = {"parameters": parameters, "post": infer}
    return paths
