"""Ops and saved graphs as the protocol's models: tensors by name in, and tensors by name out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show, suggest, within
from opwire_ops.core.limits import MAX_INPUTS
from opwire_ops.core.spec import Known, Spec
from opwire_ops.graph.fields import Field, Input
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.op import Op
from opwire_ops.wire.graphs import with_feeds
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.open_inference.datatypes import DATATYPES
from opwire_ops.wire.open_inference.reading import Query
from opwire_ops.wire.requests import Request, read_backend
from opwire_ops.wire.values import Value, known_fields, repeated

Infer: TypeAlias = Callable[[Graph], list[Spec]]


@dataclass(frozen=True)
class OpModel:
    platform: ClassVar[str] = "opwire_op"

    op: type[Op]

    @property
    def most_tensors(self) -> int:
        return MAX_INPUTS + len(self.op._fields)

    def request(self, query: Query) -> Request:
        fields = self.op._fields
        arguments = [name for name, field in fields.items() if field.inline or not isinstance(field.role, Input)]
        with within(self.op.op_name):
            given = self._name_inputs(query.inputs)
            with within("parameters"):
                parameters = known_fields(query.parameters, (*arguments, "backend"))
            for name in filter(parameters.__contains__, arguments):
                if name in given:
                    raise repeated(name)
                with within(name):
                    given[name] = _read_argument(fields[name], parameters[name])
        return _request_for(self.op(**given), read_backend(parameters))

    def _name_inputs(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        fields = [field for field in self.op._fields.values() if isinstance(field.role, Input)]
        rest = dict(inputs)
        given: dict[str, Any] = {}
        for field in fields:
            if field.role.many:
                numbered = takewhile(rest.__contains__, (f"{field.name}_{position}" for position in count()))
                given[field.name] = list(map(rest.pop, numbered))
            elif field.name in rest:
                given[field.name] = rest.pop(field.name)
        if rest:
            names = ", ".join(f"{x.name}_0, {x.name}_1 and so on" if x.role.many else x.name for x in fields)
            raise InvalidArgument(f"there is no input {show(next(iter(rest)))}; the inputs are {names}")
        return given

    def signature(self, infer: Infer) -> dict[str, Any]:
        """The protocol cannot say "any dtype" or "any rank", so this is one call that works: the first example's."""
        example = self.op.examples[0].fields
        op = self.op(**{name: _in_float32(self.op._fields[name], value) for name, value in example.items()})
        request = _request_for(op, "auto")
        inputs = {x.label.replace("[", "_").rstrip("]"): Known(np.asarray(x.tensor)) for x in op._sent_operands}
        outputs = dict(zip(request.names or (), infer(request.graph), strict=True))
        return {"inputs": _describe(_of_any_size(inputs)), "outputs": _describe(_of_any_size(outputs))}


@dataclass(frozen=True)
class GraphModel:
    platform: ClassVar[str] = "opwire_graph"

    saved: Request
    open_inputs: Mapping[str, Spec]

    @property
    def most_tensors(self) -> int:
        return max(MAX_INPUTS, len(self.open_inputs), len(self.saved.graph.outputs))

    def request(self, query: Query) -> Request:
        with within("parameters"):
            backend = read_backend(known_fields(query.parameters, ("backend",)), self.saved.backend)
        return with_feeds(self.saved._replace(backend=backend), self.open_inputs, query.inputs)

    def signature(self, infer: Infer) -> dict[str, Any]:
        specs = infer(self.saved.graph)
        outputs = {name: specs[position] for name, position in _returned(self.saved).items()}
        return {"inputs": _describe(self.open_inputs), "outputs": _describe(outputs)}


Model: TypeAlias = OpModel | GraphModel


class Choice(NamedTuple):
    name: str
    position: int  # among the request's outputs
    binary: bool


def choose_outputs(request: Request, query: Query) -> list[Choice]:
    """What the reply will hold, settled before anything runs."""
    returned = _returned(request)
    for name in query.outputs:
        if name not in returned:
            if name in (request.names or ()):
                raise InvalidArgument(f"the output {show(name)} is not sent, because the graph's 'into' stores it")
            raise InvalidArgument(f"there is no output {show(name)} in {show(list(returned))}{suggest(name, returned)}")
    chosen = query.outputs or dict.fromkeys(returned, query.binary)
    return [Choice(name, returned[name], binary) for name, binary in chosen.items()]


def _returned(request: Request) -> dict[str, int]:
    """The position of each output that is not stored. The protocol has no way to refer to one that is."""
    into = request.into
    return {name: position for position, name in enumerate(request.names or ()) if not (into and into[position])}


def _request_for(op: Op, backend: str) -> Request:
    outputs = list(op)
    return Request(Graph(outputs), backend, [f"output_{position}" for position in range(len(outputs))])


def _read_argument(field: Field, value: Value) -> Any:
    """The protocol's parameters are single values, so a list may come as its JSON in a string."""
    if not field.role.many:
        return value.scalar()
    if value.kind == "a single value" and isinstance(text := value.scalar(), str):
        value = JsonValue.root(memoryview(text.encode()), value.allowance)
    return value.scalars(MAX_INPUTS) if value.kind == "a list" else value.scalar()


def _in_float32(field: Field, value: Any) -> Any:
    if not (isinstance(field.role, Input) and field.role.shared):
        return value
    return [np.array(x, np.float32) for x in value] if field.role.many else np.array(value, np.float32)


def _of_any_size(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    return {name: Spec(spec.dtype, [None] * len(spec.shape)) for name, spec in specs.items()}


def _describe(specs: Mapping[str, Spec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": DATATYPES[spec.dtype], "shape": [-1 if dim is None else dim for dim in spec.shape]}
        for name, spec in specs.items()
    ]
