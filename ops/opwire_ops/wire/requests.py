"""Reading the bodies of `/exec`, `/ops/<name>`, `/graph` and `/infer`. Each becomes a graph."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opwire_ops import registry
from opwire_ops.builder import build
from opwire_ops.errors import InvalidArgument, OpwireError, show, within
from opwire_ops.fields import ARGUMENT_KINDS, Input, integer
from opwire_ops.gradients import grad
from opwire_ops.graph import Graph, node_label
from opwire_ops.limits import MAX_GRAPH_INPUTS, MAX_INPUTS, MAX_NODES
from opwire_ops.op import Op
from opwire_ops.planning import check_backend
from opwire_ops.spec import Spec
from opwire_ops.tensors import Placeholder, TensorLike, check_name
from opwire_ops.untyped import Untyped
from opwire_ops.wire.linking import Node, Scope
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.values import Value, known_fields, repeated

Fields = Mapping[str, Value]

_ND4J_SPELLINGS = {kind.replace("_a", "A"): kind for kind in ARGUMENT_KINDS}
_EDGE_BYTES = 1024  # that one mention of a tensor takes as Python objects, from here to its plan


@dataclass(frozen=True)
class Request:
    graph: Graph
    backend: str
    names: list[str] | None = None  # of the outputs, where the request is a graph


def read_exec(body: Fields, specs: bool = False) -> Request:
    """With `specs`, a tensor may lack its data."""
    fields = known_fields(body, ("op", "inputs", "backend"), "op", "inputs")
    op, arguments = _read_descriptor(fields["op"])
    with within(op.op_name):
        with within("inputs"):
            values = fields["inputs"].items(MAX_INPUTS)
        names = [field.name for field in op._fields.values() if isinstance(field.role, Input)]
        labels = [] if "inputs" in names else names
        labels += [f"inputs[{position}]" for position in range(len(labels), len(values))]
        inputs = [_read_input(label, value, specs) for label, value in zip(labels, values, strict=False)]
    return Request(Graph(list(build(op.op_name, inputs, **arguments))), _read_backend(fields))


def read_op(op: type[Op], body: Fields) -> Request:
    with within(op.op_name):
        fields = known_fields(body, (*op._fields, "backend"))
        given = {name: _read_field(op, name, value) for name, value in fields.items() if name != "backend"}
    return Request(Graph(list(op(**given))), _read_backend(fields))


def read_graph(body: Fields, specs: bool = False) -> Request:
    fields = known_fields(body, ("inputs", "nodes", "outputs", "grad", "backend"))
    names = _read_names(fields, "outputs")
    with within("grad"):
        asked = known_fields(fields["grad"].entries(), ("of", "wrt", "seed"), "of", "wrt") if "grad" in fields else {}
        wrt = _read_names(asked, "wrt")
    if not names and not wrt:
        raise InvalidArgument("the graph asks for nothing: name its results in 'outputs'")
    scope = Scope(_read_graph_inputs(fields, specs, set(wrt)), _read_nodes(fields))
    with within("outputs"):
        outputs = list(map(scope.find, names))
    if asked:
        with within("grad"):
            y, xs = scope.find(asked["of"].text()), list(map(scope.find, wrt))
            seed = scope.find(asked["seed"].text()) if "seed" in asked else None
        outputs += grad(y, xs, seed)
    return Request(Graph(outputs), _read_backend(fields), names + [f"grad:{name}" for name in wrt])


def read_infer(body: Fields) -> Request:
    is_graph = "op" not in body and not body.keys().isdisjoint(("nodes", "outputs", "grad"))
    return read_graph(body, specs=True) if is_graph else read_exec(body, specs=True)


def _read_backend(fields: Fields) -> str:
    with within("backend"):
        backend = fields["backend"].scalar() if "backend" in fields else "auto"
    return check_backend(backend)


def _read_descriptor(value: Value) -> tuple[type[Op], dict[str, Any]]:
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
    for kind in fields.keys() - {"name", "hash"}:
        with within(f"{op.op_name}: {kind}"):
            arguments[kind] = fields[kind].scalars(MAX_INPUTS)
    return op, arguments


def _read_hash(value: Value) -> int:
    number = value.scalar()
    if isinstance(number, float):
        raise InvalidArgument(f"hash {number} has lost digits as a float: send it as a decimal string")
    return int(number) if isinstance(number, str) and re.fullmatch(r"-?[0-9]{1,20}", number) else integer(number)


def _read_input(label: str, value: Value, specs: bool, name: str | None = None) -> TensorLike:
    with within(label):
        tensor = read_tensor(value)
        if not isinstance(tensor, Spec):
            return tensor
        if not specs:
            raise InvalidArgument("the field 'data' is missing; only /infer takes a tensor without it")
        return Placeholder(name or label, tensor.dtype, tensor.shape)


def _read_field(op: type[Op], name: str, value: Value) -> Any:
    role = op._fields[name].role
    if isinstance(role, Input) and not role.many and not (role.inline and value.kind == "a single value"):
        return _read_input(name, value, specs=False)
    with within(name):
        if not isinstance(role, Input):
            return value.scalars(MAX_INPUTS) if role.many and value.kind == "a list" else value.scalar()
        if not role.many:
            return value.scalar()
        items = value.items(MAX_INPUTS)
    return [_read_input(f"{name}[{position}]", item, specs=False) for position, item in enumerate(items)]


def _read_names(fields: Fields, name: str) -> list[str]:
    with within(name):
        return [item.text() for item in fields[name].items(MAX_GRAPH_INPUTS)] if name in fields else []


def _read_graph_inputs(fields: Fields, specs: bool, wrt: set[str]) -> dict[str, TensorLike]:
    with within("inputs"):
        values = fields["inputs"].entries(MAX_GRAPH_INPUTS) if "inputs" in fields else {}
    inputs = {}
    for name, value in values.items():
        tensor = _read_input(f"input {show(name)}", value, specs, check_name(name))
        if name in wrt and isinstance(tensor, Untyped) and tensor.written == "int64":
            tensor = Untyped(tensor.values, "float64")  # many JSON writers print 2.0 as 2
        inputs[name] = tensor
    return inputs


def _read_nodes(fields: Fields) -> list[Node]:
    with within("nodes"):
        values = fields["nodes"].items(MAX_NODES) if "nodes" in fields else []
    nodes = []
    for position, value in enumerate(values):
        name = None
        try:
            node = known_fields(value.entries(), ("name", "op", "inputs"), "name", "op", "inputs")
            name = check_name(node["name"].text())
            op, arguments = _read_descriptor(node["op"])
            with within("inputs"):
                inputs = [item.text() for item in node["inputs"].items(MAX_INPUTS)]
        except OpwireError as error:
            raise error.at(f"node {show(name)}" if name else f"nodes[{position}]") from None
        value.allowance.lease.reserve(_EDGE_BYTES * len(inputs), node_label(name, op.op_name))
        nodes.append(Node(name, op, arguments, inputs))
    return nodes
