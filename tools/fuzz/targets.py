"""What is fuzzed. A target takes any bytes, and returns or raises an `OpwireError` that a client could be sent."""

import io
import json
import mmap
import struct
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from opwire_app.api.schemas.envelope import validate
from opwire_app.api.schemas.open_inference import InferenceRequest
from opwire_app.api.schemas.ops import model_of
from opwire_app.api.schemas.requests import ExecRequest, GraphRequest, InferRequest
from opwire_ops.autodiff.deferred import resolve, unresolved
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import OpwireError
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.core.spec import Known, Spec
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph import registry
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.inference import Inference
from opwire_ops.graph.tensors import key_of
from opwire_ops.runtime.computation import Computation
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan
from opwire_ops.store import records, tensor_file
from opwire_ops.store.graphs import SavedGraph, read_saved_graph
from opwire_ops.store.layout import JOURNAL, STAGING, TENSOR
from opwire_ops.store.store import Store
from opwire_ops.store.upload import Upload
from opwire_ops.wire import npy
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.open_inference.models import OpModel, choose_outputs
from opwire_ops.wire.open_inference.writing import NamedOutput, write_reply
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.values import Allowance, Value
from opwire_ops.wire.writing import to_json, to_msgpack

TABLE = np.arange(12.0).reshape(4, 3)  # every stored tensor
STAGED = "0" * 32  # the file that a journal's record may move into place
SEPARATOR = b"\n"  # between the op's name, the body, and any binary data after it

_MEMORY = 1 << 18  # small, so that no honest request looks like a hang


def attempt(target: Callable[[bytes], None], data: bytes) -> None:
    try:
        target(data)
    except OpwireError as error:
        sentence = msgspec.json.decode(msgspec.json.encode(str(error)))
        if error.status == 500 or "\n" in sentence:
            raise


def tensor(reader: type[Value], data: bytes) -> None:
    """JSON that we accept must mean what it means to Python's own parser."""
    found = read_tensor(_root(reader, data))
    if isinstance(found, Untyped) and reader is JsonValue:
        np.testing.assert_array_equal(found.values.astype(float), np.array(json.loads(data), float), strict=True)
    _encode([found.as_written() if isinstance(found, Untyped) else found])


def one_op(reader: type[Value], data: bytes) -> None:
    """A body for `/exec`, or after an op's name, one for `/ops/<name>`."""
    name, _, body = data.partition(SEPARATOR)
    if registry.has(text := name.decode("latin-1")):
        _encode(_run(validate(model_of(text), _root(reader, body).entries()).build()))
    else:
        _infer(_root(reader, data))
        _encode(_run(validate(ExecRequest, _root(reader, data).entries()).build()))


def graph(reader: type[Value], data: bytes) -> None:
    """A graph that can be saved must be read back."""
    saved = SavedGraph.of(validate(GraphRequest, _root(reader, data).entries()).define(specs=True))
    contents = b"".join(saved.file_contents())
    try:
        read_saved_graph(_mapped(contents))
    except OpwireError as error:
        raise AssertionError("a saved graph cannot be read back") from error
    _infer(_root(reader, data))
    _encode(_run(validate(GraphRequest, _root(reader, data).entries()).build()))


def open_inference(data: bytes) -> None:
    name, text, tail = [*data.split(SEPARATOR, 2), b"", b""][:3]
    model = OpModel(registry.find(name.decode("latin-1")))
    body = validate(InferenceRequest, _root(JsonValue, text).entries())
    computation = model.computation(body.read_inputs(memoryview(tail)), body.model_parameters())
    positions = choose_outputs(computation, [output.name for output in body.outputs or ()])
    arrays = _run(computation)
    outputs = [NamedOutput(x, arrays[positions[x]], binary) for x, binary in body.binary_outputs(positions).items()]
    msgspec.json.decode(write_reply({"id": body.id}, outputs, _lease(), quote_int64=False)[0])


def journal_replay(data: bytes) -> None:
    """Opens a store over a journal that ends in `data`: as it is, and framed, since no mutation keeps a checksum."""
    record = struct.pack("<IQ", zlib.crc32(data), len(data)) + data
    record += bytes(-len(record) % records.SECTOR)
    with suppress(OpwireError):
        records.read_records(memoryview(data), 0, 0)
    if not records.read_records(memoryview(record), 0, 0)[0]:
        return
    with tempfile.TemporaryDirectory() as folder:
        Store(root := Path(folder, "store")).close()
        for file in (TENSOR.file("table"), f"{STAGING}/{STAGED}"):
            (root / file).write_bytes(table_file())
        with (root / JOURNAL).open("ab") as file:
            file.write(record + record + data)
        with Store(root) as store:
            store.listing(TENSOR, lambda _, table: {"bytes": table.array.tobytes()})
        assert list(Path(folder).iterdir()) == [root]


def npy_file(data: bytes) -> None:
    """What an upload stores must be what NumPy loads."""
    npy.read_layout(data)
    with tempfile.TemporaryDirectory() as folder, Store(folder, limit=_MEMORY) as store:
        upload = Upload(store, "table", memoryview(data), None, Deadline())
        try:
            upload.finish()
            with store.transaction([], ["table"], Deadline()) as transaction:
                transaction.publish(upload.staged)
        finally:
            upload.close()
        as_read = data.replace(b"NUMPY\3", b"NUMPY\2", 1) if data[6] == 3 else data  # 2 forgives more in a header
        stored, loaded = store.maps.tensors.get("table").array, np.load(io.BytesIO(as_read))
        np.testing.assert_array_equal(stored, loaded.view(np.uint8) > 0 if loaded.dtype == bool else loaded)


def safetensors_file(data: bytes) -> None:
    """The bytes as a file, and as a header with its length before it and some data after it."""
    for contents in (data or b"\0", len(data).to_bytes(8, "little") + data + TABLE.tobytes()):
        with suppress(OpwireError):
            for entry in tensor_file.read_entries(mapped := _mapped(contents)).values():
                entry.view(mapped).tobytes()


def table_file() -> bytes:
    return tensor_file.header("table", Spec(TABLE.dtype, TABLE.shape)) + TABLE.tobytes()


def _lease() -> Lease:
    return Lease(Budget(_MEMORY))


def _root(reader: type[Value], body: bytes) -> Value:
    return reader.root(memoryview(body), Allowance(_MEMORY, _lease()))


def _mapped(contents: bytes) -> mmap.mmap:
    mapped = mmap.mmap(-1, len(contents))
    mapped.write(contents)
    return mapped


def _resolved(asked: Graph) -> Graph:
    pending = unresolved(asked)
    return resolve(asked, {leaf.name: Spec(TABLE.dtype, TABLE.shape) for leaf in pending}) if pending else asked


def _infer(body: Value) -> None:
    with suppress(OpwireError):
        asked = validate(InferRequest, body.entries()).root.build(specs=True).graph
        stored = {key_of(leaf): Known(TABLE) for leaf in asked.stored.values()}
        inferred = [(x.dtype, x.shape) for x in Inference(_resolved(asked), None, stored).outputs]
        msgspec.msgpack.encode(inferred)


def _run(request: Computation) -> list[Array]:
    """On NumPy, since Numba cannot compile instrumented code. The outputs must be as inferred."""
    stored = {key_of(leaf): TABLE for leaf in request.graph.stored.values()}
    late = dict.fromkeys(stored, Spec(TABLE.dtype, TABLE.shape))
    plan = Plan(_resolved(request.graph), None, "numpy", late, request.into)
    outputs = [x if isinstance(x, np.ndarray) else x.whole() for x in execute(plan, _lease(), None, stored)]
    for spec, output in zip(plan.inference.outputs, outputs, strict=True):
        assert dtypes.name_of(output.dtype) == spec.dtype
        assert all(dim in (None, size) for dim, size in zip(spec.shape, output.shape, strict=True))
    return outputs


def _encode(tensors: list) -> None:
    msgspec.msgpack.decode(b"".join(to_msgpack("outputs", tensors, {"backend": "numpy"})))
    msgspec.json.decode(b"".join(to_json("outputs", tensors, {"backend": "numpy"})))


TARGETS: dict[str, Callable[[bytes], None]] = {
    f"{target.__name__}-{reader.format.lower()}": partial(target, reader)
    for target in (tensor, one_op, graph)
    for reader in (JsonValue, MsgpackValue)
} | {target.__name__: target for target in (open_inference, journal_replay, npy_file, safetensors_file)}
