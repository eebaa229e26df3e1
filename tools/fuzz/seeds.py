"""Good inputs for each target to start from, made from the ops' examples."""

import io
import json
from collections.abc import Iterator
from typing import Any

import msgpack
import msgspec
import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import bytes_in
from opwire_ops.graph import registry
from opwire_ops.graph.op import Op
from opwire_ops.store.changes import Patch, Remove, Replace
from opwire_ops.store.layout import GRAPH, TENSOR
from opwire_ops.store.records import to_record
from opwire_ops.wire.open_inference.datatypes import DATATYPES
from tools.fuzz.targets import SEPARATOR, STAGED, TABLE, table_file


def seeds(target: str) -> list[bytes]:
    kind, _, media = target.partition("-")
    if not media:
        return list(_FILES[kind]())
    return [start + encode(body, media) for start, body in _BODIES[kind](media == "msgpack")]


def encode(body: Any, media: str) -> bytes:
    return msgpack.packb(body) if media == "msgpack" else json.dumps(body, separators=(",", ":")).encode()


def _examples() -> Iterator[Op]:
    return (op(**example.fields) for op in registry.all_ops() for example in op.examples)


def _typed(value: Any, binary: bool) -> dict[str, Any]:
    array = np.asarray(value)
    data = array.tobytes() if binary else array.ravel().tolist()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def _descriptor(op: Op) -> dict[str, Any]:
    return {name: value for name, value in op.descriptor.items() if value}


def _tensors(binary: bool) -> Iterator[tuple[bytes, Any]]:
    yield from ((b"", _typed(TABLE.astype(dtype), binary)) for dtype in dtypes.NUMPY.values())
    yield from ((b"", x) for x in (TABLE.tolist(), [[], []], [True], 5, [np.nan, "-Infinity"], {"ref": "table"}))
    if binary:
        yield b"", {b"nd": True, b"type": ">f8", b"kind": b"", b"shape": TABLE.shape, b"data": TABLE.tobytes()}


def _single_ops(binary: bool) -> Iterator[tuple[bytes, Any]]:
    for op in _examples():
        yield b"", {"op": _descriptor(op), "inputs": [_typed(x, binary) for x in op.input_arguments]}
        yield op.op_name.encode() + SEPARATOR, {name: getattr(op, name) for name in op._fields}
    yield b"", {"op": {"name": "scatter_nd_add"}, "inputs": [{"ref": "t"}, [[1]], [[1, 2, 3]]], "into": ["t"]}


def _graphs(binary: bool) -> Iterator[tuple[bytes, Any]]:
    for op in _examples():
        inputs = {f"x{position}": _typed(x, binary) for position, x in enumerate(op.input_arguments)}
        floats = {
            name: _typed(np.asarray(x, float), binary) for name, x in zip(inputs, op.input_arguments, strict=True)
        }
        shared = [name for name, x in zip(inputs, op._sent_operands, strict=True) if x.role.shared]
        nodes = [{"name": "y", "op": _descriptor(op), "inputs": list(inputs)}]
        body = {"inputs": inputs | {name: floats[name] for name in shared}, "nodes": nodes, "outputs": ["y"]}
        yield b"", body | ({"grad": {"of": "y", "wrt": shared}} if op.schema["differentiable"] else {})
    nodes = [
        {"name": "new", "op": {"name": "scatter_nd_add"}, "inputs": ["table", "ids", "rows"]},
        {"name": "rows", "op": {"name": "gather_nd"}, "inputs": ["table", "ids"]},
        {"name": "y", "op": {"name": "unsorted_segment_sum", "i_args": [2]}, "inputs": ["rows", "bags"]},
    ]
    for ids in ([[0], [2]], {"dtype": "int64", "shape": [None, 1]}):
        body = {"inputs": {"table": {"ref": "t"}, "ids": ids, "bags": [0, 1]}, "nodes": nodes}
        yield b"", body | {"outputs": ["new", "y"], "into": ["t", None]}
        yield b"", body | {"outputs": ["y"], "grad": {"of": "y", "wrt": ["table", "rows"], "seed": "y"}}


def _open_inference() -> Iterator[bytes]:
    for op in _examples():
        arrays = {x.label.replace("[", "_").rstrip("]"): np.asarray(x.tensor) for x in op._sent_operands}
        for binary in (False, True):
            inputs = [
                {"name": name, "datatype": DATATYPES[x.dtype.name], "shape": x.shape}
                | ({"parameters": {"binary_data_size": x.nbytes}} if binary else {"data": x.tolist()})
                for name, x in arrays.items()
            ]
            outputs = [{"name": "output_0", "parameters": {"binary_data": binary}}]
            text = encode({"id": "1", "inputs": inputs, "parameters": op.properties, "outputs": outputs}, "json")
            tail = b"".join(x.tobytes() for x in arrays.values() if binary)
            yield SEPARATOR.join([op.op_name.encode(), text, tail])


def _journals() -> Iterator[bytes]:
    file, size = TENSOR.file("table"), len(table_file())
    patches = [Patch(file, size, bytes_in(np.array(at)), memoryview(bytes(16))) for at in ([size - 16], [0, size - 8])]
    for changes in (patches, [Replace(file, STAGED), *patches], [Remove(file), Replace(GRAPH.file("g"), STAGED)]):
        yield msgspec.msgpack.encode(changes)
        yield bytes(to_record(changes))


def _npy_files() -> Iterator[bytes]:
    for array in (TABLE, TABLE.T, TABLE.astype(">i2"), TABLE > 3, TABLE[:0], np.array(1.0), np.zeros(1, "i1,f4")):
        for version in ((1, 0), (2, 0), (3, 0)):
            np.lib.format.write_array(file := io.BytesIO(), array, version)
            yield file.getvalue()


def _safetensors_files() -> Iterator[bytes]:
    yield table_file()
    yield table_file()[8 : -TABLE.nbytes]


_BODIES = {"tensor": _tensors, "one_op": _single_ops, "graph": _graphs}
_FILES = {
    "open_inference": _open_inference,
    "journal_replay": _journals,
    "npy_file": _npy_files,
    "safetensors_file": _safetensors_files,
}
