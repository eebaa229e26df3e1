"""Teaches schemathesis msgpack, so that it sends and checks bodies of both our types."""

import msgpack
import schemathesis


@schemathesis.serializer("application/msgpack")
def write(_: schemathesis.SerializationContext, value: object) -> bytes:
    # `default` gets the integers that 64 bits do not hold.
    return msgpack.packb(value, default=str, unicode_errors="surrogatepass")


@schemathesis.deserializer("application/msgpack")
def read(_: schemathesis.DeserializationContext, response: schemathesis.Response) -> object:
    return msgpack.unpackb(response.content)
