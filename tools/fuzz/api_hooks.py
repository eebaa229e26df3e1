"""Teaches schemathesis msgpack and tar, so that it sends and checks bodies of all our types."""

import msgpack
import schemathesis

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")


@schemathesis.serializer("application/msgpack")
def write(_: schemathesis.SerializationContext, value: object) -> bytes:
    # `default` gets the integers that 64 bits do not hold.
    return msgpack.packb(value, default=str, unicode_errors="surrogatepass")


@schemathesis.deserializer("application/msgpack")
def read(_: schemathesis.DeserializationContext, response: schemathesis.Response) -> object:
    return msgpack.unpackb(response.content, object_hook=_with_bytes_as_text)


def _with_bytes_as_text(fields: dict[str, object]) -> dict[str, object]:
    """OpenAPI describes bytes as a string of the format `binary`, and a validator takes only a `str` for one."""
    return {name: value.decode("latin-1") if isinstance(value, bytes) else value for name, value in fields.items()}
