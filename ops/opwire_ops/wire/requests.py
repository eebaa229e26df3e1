"""Reading the bodies of `/exec` and `/ops/<name>`, each a graph of one node, and the parts that graphs share."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opwire_ops.core.errors import InvalidArgument, within
from opwire_ops.core.limits import MAX_GRAPH_INPUTS, MAX_INPUTS
from opwire_ops.core.names import check_stored_name
from opwire_ops.core.spec import Spec
from opwire_ops.graph import registry
from opwire_ops.graph.builder import build
from opwire_ops.graph.fields import ARGUMENT_KINDS, Input, integer
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Placeholder, TensorLike
from opwire_ops.runtime.planning import check_backend
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.values import Value, known_fields, repeated
from opwire_ops.wire.writing import Payload

Fields = Mapping[str, Value]

_ND4J_SPELLINGS = {kind.replace("_a", "A"): kind for kind in ARGUMENT_KINDS}


class Request(NamedTuple):
    graph: Graph
    backend: str
    names: list[str] | None = None  # of the outputs, where the request is a graph
    into: list[str | None] | None = None  # a stored tensor, or None, for each output
    feeds: Mapping[str, Payload] | None = None  # where the graph is a saved one


def read_exec(body: Fields, specs: bool = False) -> Request:
    """With `specs`, a tensor may lack its data."""
    fields = known_fields(body, ("op", "inputs", "backend", "into"), "op", "inputs")
    op, arguments = read_descriptor(fields["op"])
    with within(op.op_name):
        with within("inputs"):
            values = fields["inputs"].items(MAX_INPUTS)
        names = [field.name for field in op._fields.values() if isinstance(field.role, Input)]
        labels = [] if "inputs" in names else names
        labels += [f"inputs[{position}]" for position in range(len(labels), len(values))]
        inputs = [
            as_input(label, read_input(label, value, specs)) for label, value in zip(labels, values, strict=False)
        ]
    return _one_op(build(op.op_name, inputs, **arguments), fields)


def read_op(op: type[Op], body: Fields) -> Request:
    with within(op.op_name):
        fields = known_fields(body, (*op._fields, "backend", "into"))
        given = {name: _read_field(op, name, value) for name, value in fields.items() if name in op._fields}
    return _one_op(op(**given), fields)


def _one_op(op: Op, fields: Fields) -> Request:
    outputs = list(op)
    return Request(Graph(outputs), read_backend(fields), into=read_into(fields, [None] * len(outputs)))


def read_into(fields: Fields, outputs: Sequence[str | None]) -> list[str | None] | None:
    """`outputs` has the name of each, if it has one."""
    if (value := fields.get("into")) is None:
        return None
    with within("into"):
        if value.kind == "an object" and None not in outputs:
            named = known_fields(value.entries(len(outputs)), list(filter(None, outputs)))
            into = [named[name].scalar() if name in named else None for name in outputs]
        else:
            into = [value.scalar()] if value.kind == "a single value" else value.scalars(MAX_GRAPH_INPUTS)
        if len(into) != len(outputs):
            raise InvalidArgument(
                f"got {len(into)} name(s), expected a name or null for each of {len(outputs)} output(s)"
            )
        for name, count in Counter(check_stored_name(name) for name in into if name is not None).items():
            if count > 1:
                raise repeated(name)
    return into


def read_backend(fields: Fields, default: str = "auto") -> str:
    with within("backend"):
        backend = fields["backend"].scalar() if "backend" in fields else default
    return check_backend(backend)


def read_descriptor(value: Value) -> tuple[type[Op], dict[str, Any]]:
    with within("op"):
        spelt: dict[str, Value] = {}
        for name, field in value.entries().items():
            if spelt.setdefault(kind := _ND4J_SPELLINGS.get(name, name), field) is not field:
                raise repeated(kind)
        fields = known_fields(spelt, ("name", "hash", *ARGUMENT_KINDS))
        keys: list[str | int] = [fields["name"].text()] if "name" in fields else []
        if "hash" in fields:
            keys.append(_read_hash(fields["hash"]))
        if not keys:
            raise InvalidArgument("the field 'name' is missing")
    op, *others = map(registry.find, keys)
    if others and others != [op]:
        raise InvalidArgument(f"the name is that of {op.op_name}, but the hash is that of {others[0].op_name}")
    arguments: dict[str, Any] = {}
    for kind in ARGUMENT_KINDS:
        if kind in fields:
            with within(f"{op.op_name}: {kind}"):
                arguments[kind] = fields[kind].scalars(MAX_INPUTS)
    return op, arguments


def _read_hash(value: Value) -> int:
    number = value.scalar()
    if isinstance(number, float):
        raise InvalidArgument(f"hash {number} has lost digits as a float: send it as a decimal string")
    return int(number) if isinstance(number, str) and re.fullmatch(r"-?[0-9]{1,20}", number) else integer(number)


def read_input(label: str, value: Value, specs: bool) -> Payload:
    with within(label):
        tensor = read_tensor(value)
        if isinstance(tensor, Spec) and not specs:
            raise InvalidArgument("the field 'data' is missing; only /infer and a saved graph take a tensor without it")
    return tensor


def as_input(name: str, tensor: Payload) -> TensorLike:
    return Placeholder(name, tensor.dtype, tensor.shape) if isinstance(tensor, Spec) else tensor


def _read_field(op: type[Op], name: str, value: Value) -> Any:
    role = op._fields[name].role
    if isinstance(role, Input) and not role.many and not (role.inline and value.kind == "a single value"):
        return read_input(name, value, specs=False)
    with within(name):
        if not isinstance(role, Input):
            return value.scalars(MAX_INPUTS) if role.many and value.kind == "a list" else value.scalar()
        if not role.many:
            return value.scalar()
        items = value.items(MAX_INPUTS)
    return [read_input(f"{name}[{position}]", item, specs=False) for position, item in enumerate(items)]
