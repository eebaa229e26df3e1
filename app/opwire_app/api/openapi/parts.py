"""The words of OpenAPI and JSON Schema that the document is written in."""

from typing import Any, TypeAlias

from opwire_ops.wire.writing import JSON, MSGPACK

Schema: TypeAlias = dict[str, Any]

TEXT: Schema = {"type": "string"}
BYTES: Schema = {"type": "string", "format": "binary"}
OBJECT: Schema = {"type": "object"}


def record(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def encoded(schema: Schema, example: object = None) -> Schema:
    """A body's content, as JSON or msgpack."""
    return {JSON: {"schema": schema} | ({} if example is None else {"example": example}), MSGPACK: {"schema": schema}}


def in_path(**examples: str) -> list[Schema]:
    return [
        {"name": name, "in": "path", "required": True, "schema": TEXT, "example": x} for name, x in examples.items()
    ]


def operation(tag: str, summary: str, reply: Schema | None, body: Schema | None = None, **more: Any) -> Schema:
    """`reply` and `body` are content by media type."""
    success = {"200": {"description": "Success", "content": reply}} if reply else {"204": {"description": "Done"}}
    failure = {"default": {"description": "Any failure", "content": {JSON: {"schema": ref("Error")}}}}
    request = {"requestBody": {"required": True, "content": body}} if body else {}
    return {"tags": [tag], "summary": summary, "responses": success | failure} | request | more
