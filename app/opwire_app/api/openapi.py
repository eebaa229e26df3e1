"""What FastAPI cannot see for the OpenAPI document: the models that `Body` reads, and msgpack beside JSON."""

from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI
from fastapi.encoders import jsonable_encoder
from fastapi.routing import iter_route_contexts
from pydantic.json_schema import models_json_schema

from opwire_app.api.dependencies import Body
from opwire_app.api.routing import Route
from opwire_ops.wire.writing import JSON, MSGPACK

REF = "#/components/schemas/{model}"
BINARY = {"schema": {"type": "string", "format": "binary"}}


def describe_bodies(app: FastAPI) -> None:
    """Extends `app.openapi()`, which FastAPI works out again whenever a route has been added."""
    generate, completed = app.openapi, None

    def openapi() -> dict[str, Any]:
        nonlocal completed
        if (document := generate()) is not completed:
            _complete(document, app)
            completed = document
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _complete(document: dict[str, Any], app: FastAPI) -> None:
    models = []
    for operation, body in _our_operations(document, app):
        if "security" in operation:
            operation["security"].append({})  # a server may have no token
        contents = [operation["responses"].get("200", {}).get("content", {})]
        if body:
            models.append(body.model)
            contents.append(operation.setdefault("requestBody", {"required": True}).setdefault("content", {}))
            schema = {"$ref": REF.format(model=body.model.__name__)}
            contents[-1] |= {JSON: {"schema": schema, "example": body.example}} | contents[-1]
        if operation["tags"] != ["models"]:  # that protocol has no msgpack
            for content in contents:
                content |= {MSGPACK: {"schema": content[JSON]["schema"]}} if JSON in content else {}
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=REF)
    document["components"]["schemas"] |= jsonable_encoder(schemas["$defs"], exclude_none=True)


def _our_operations(document: dict[str, Any], app: FastAPI) -> Iterator[tuple[dict[str, Any], Body | None]]:
    for route in iter_route_contexts(app.routes):
        if isinstance(route.original_route, Route) and route.include_in_schema:
            bodies = [each.call for each in route.dependant.dependencies if isinstance(each.call, Body)]
            for method in route.methods or ():
                yield document["paths"][route.path_format][method.lower()], next(iter(bodies), None)
