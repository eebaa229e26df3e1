"""The bodies that ask for a computation. Each builds its ops once it has been validated."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, PlainValidator, RootModel

from opwire_app.api.schemas.envelope import Envelope, Fields, Items, Single, left_undecoded, list_of_at_most
from opwire_app.api.schemas.tensors import StoredName, Tensor
from opwire_ops.core.errors import InvalidArgument, show, within
from opwire_ops.core.limits import MAX_GRAPH_INPUTS, MAX_INPUTS, MAX_NODES
from opwire_ops.core.names import check_name, check_stored_name
from opwire_ops.graph import registry
from opwire_ops.graph.builder import argument_names, build
from opwire_ops.graph.fields import ARGUMENT_KINDS, Input, integer
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.op import Op
from opwire_ops.runtime.computation import Computation
from opwire_ops.runtime.planning import Backend
from opwire_ops.store.graphs import SavedGraph
from opwire_ops.wire import linking
from opwire_ops.wire.graphs import GraphDefinition, result_names
from opwire_ops.wire.tensors import as_input, read_input
from opwire_ops.wire.values import Value, known_fields, repeated
from opwire_ops.wire.writing import Payload


def _read_hash(value: Value) -> int:
    number = value.scalar()
    if isinstance(number, float):
        raise InvalidArgument(f"hash {number} has lost digits as a float: send it as a decimal string")
    return int(number) if isinstance(number, str) and re.fullmatch(r"-?[0-9]{1,20}", number) else integer(number)


def _arguments(documented_as: type) -> PlainValidator:
    """A descriptor's list. The op checks each value, since it knows which of its integers are flags, for one."""
    return PlainValidator(lambda value: value.scalars(MAX_INPUTS), json_schema_input_type=documented_as)


Names = Annotated[Items[Single[str]], list_of_at_most(MAX_GRAPH_INPUTS)]
_BY_NAME = BeforeValidator(lambda value: value.entries(MAX_GRAPH_INPUTS))
NamedTensors = Annotated[dict[str, Tensor], _BY_NAME]
NamesByName = Annotated[dict[str, Single[str]], _BY_NAME]
Into = Annotated[Value, left_undecoded(list[StoredName | None] | StoredName | dict[str, StoredName | None])]


class Descriptor(Envelope):
    """An op as ND4J describes it: a name, or its hash, and five lists of arguments, also spelt `iArgs` ... `sArgs`.

    An argument may also be given by its name, as on the op's own route.
    """

    model_config = ConfigDict(extra="allow")

    _synonyms: ClassVar = {kind.replace("_a", "A"): kind for kind in ARGUMENT_KINDS}

    name: Single[str] | None = None
    hash: Annotated[int, PlainValidator(_read_hash, json_schema_input_type=str | int)] | None = None
    i_args: Annotated[list[Any], _arguments(list[int])] | None = None
    t_args: Annotated[list[Any], _arguments(list[float])] | None = None
    b_args: Annotated[list[Any], _arguments(list[bool])] | None = None
    d_args: Annotated[list[Any], _arguments(list[str])] | None = None
    s_args: Annotated[list[Any], _arguments(list[str])] | None = None

    @classmethod
    def _select(cls, fields: Fields) -> Fields:
        return known_fields(fields, fields)  # `arguments` checks the other names, since it knows the op

    def find_op(self) -> type[Op]:
        if not (ops := [registry.find(key) for key in (self.name, self.hash) if key is not None]):
            with within("op"):
                known_fields(self.model_extra or {}, Descriptor.model_fields, "name")
        if ops[0] is not ops[-1]:
            raise InvalidArgument(f"the name is that of {ops[0].op_name}, but the hash is that of {ops[1].op_name}")
        return ops[0]

    def arguments(self, op: type[Op]) -> dict[str, Any]:
        """Its lists, and its arguments by name, as `build` takes them."""
        arguments: dict[str, Any] = {
            kind: given for kind in ARGUMENT_KINDS if (given := getattr(self, kind)) is not None
        }
        with within("op"):
            named = known_fields(self.model_extra or {}, [*Descriptor.model_fields, *argument_names(op)])
        for name, value in named.items():
            with within(f"{op.op_name}: {name}"):
                arguments[name] = value.one_or_many(MAX_INPUTS)
        return arguments


class Options(Envelope):
    """What every request to compute may say."""

    backend: Single[Backend] | None = None
    """A preference. The default, `auto`, is Numba for the ops that have a kernel."""
    into: Into | None = None
    """For each output, the name of a stored tensor to write it to, or null to return it."""

    @classmethod
    def _select(cls, fields: Fields) -> Fields:
        own = [name for name in cls.model_fields if name not in Options.model_fields]
        return known_fields(fields, [*own, *Options.model_fields])  # in the order in which a message lists them

    def _of_one_op(self, op: Op) -> Computation:
        outputs = list(op)
        return Computation(Graph(outputs), self.backend or "auto", into=self._targets([None] * len(outputs)))

    def _targets(self, outputs: Sequence[str | None]) -> list[str | None] | None:
        """`into`, as a name or None for each output. `outputs` has their own names, if they have any."""
        if (value := self.into) is None:
            return None
        with within("into"):
            if value.kind == "an object" and None not in outputs:
                named = known_fields(value.entries(len(outputs)), list(filter(None, outputs)))
                into = [named[name].scalar() if name in named else None for name in outputs]
            else:
                into = [value.scalar()] if value.kind == "a single value" else value.scalars(MAX_GRAPH_INPUTS)
            if len(into) != len(outputs):
                expected = f"a name or null for each of {len(outputs)} output(s)"
                raise InvalidArgument(f"got {len(into)} name(s), expected {expected}")
            for name, count in Counter(check_stored_name(name) for name in into if name is not None).items():
                if count > 1:
                    raise repeated(name)
        return into


class ExecRequest(Options):
    """One op, by its descriptor, and its inputs in order."""

    op: Descriptor
    inputs: Annotated[Items[Tensor], list_of_at_most(MAX_INPUTS)]

    def build(self, specs: bool = False) -> Computation:
        """With `specs`, a tensor may lack its data."""
        op = self.op.find_op()
        names = [field.name for field in op._fields.values() if isinstance(field.role, Input)]
        labels = [] if "inputs" in names else names
        labels += [f"inputs[{position}]" for position in range(len(labels), len(self.inputs))]
        with within(op.op_name):
            pairs = zip(labels, self.inputs, strict=False)
            inputs = [as_input(label, read_input(label, value, specs=specs)) for label, value in pairs]
        return self._of_one_op(build(op.op_name, inputs, **self.op.arguments(op)))


class Node(Envelope):
    """One op in a graph. Each input is the name of a graph's input or of a node; `"top:1"` is a second output."""

    name: Annotated[Single[str], AfterValidator(check_name)]
    op: Descriptor
    inputs: Annotated[Items[Single[str]], list_of_at_most(MAX_INPUTS, reserved=True)]

    def build(self) -> linking.Node:
        with within(f"node {show(self.name)}"):
            op = self.op.find_op()
            return linking.Node(self.name, op, self.op.arguments(op), self.inputs)


class Grad(Envelope):
    """Asks for the gradient of `sum(of * seed)` with respect to each of `wrt`, after the outputs."""

    of: Single[str]
    wrt: Names
    seed: Single[str] | None = None


class GraphRequest(Options):
    """Named inputs, nodes in any order, and the names of the results."""

    inputs: NamedTensors | None = None
    nodes: Annotated[Items[Node], list_of_at_most(MAX_NODES)] | None = None
    outputs: Names | None = None
    grad: Grad | None = None
    defaults: NamesByName | None = None
    """For an open input of a saved graph, the name of the input that stands in for it when a run leaves it out."""

    def define(self, specs: bool = False) -> GraphDefinition:
        """With `specs`, an input may lack its data."""
        outputs, grad = self.outputs or [], self.grad.model_dump(exclude_none=True) if self.grad else {}
        if not (names := result_names(outputs, grad)):
            raise InvalidArgument("the graph asks for nothing: name its results in 'outputs'")
        inputs = _read_inputs(self.inputs or {}, specs)
        nodes = [node.build() for node in self.nodes or ()]
        backend, into = self.backend or "auto", self._targets(names)
        return GraphDefinition(inputs, nodes, outputs, grad, backend, into, self.defaults or {})

    def build(self, specs: bool = False) -> Computation:
        return self.define(specs).link()


class RunRequest(Options):
    """The data for a saved graph's open inputs."""

    inputs: NamedTensors | None = None

    def build(self, saved: SavedGraph) -> Computation:
        base = saved.computation
        chosen = base._replace(backend=self.backend or base.backend, into=self._targets(base.names or []) or base.into)
        return chosen.fed(_read_inputs(self.inputs or {}, specs=False), saved.open_inputs)


def _read_inputs(values: Fields, specs: bool) -> dict[str, Payload]:
    return {name: read_input(f"input {show(check_name(name))}", value, specs=specs) for name, value in values.items()}


def _exec_or_graph(body: Fields) -> ExecRequest | GraphRequest:
    is_graph = "op" not in body and not body.keys().isdisjoint(("nodes", "outputs", "grad"))
    return (GraphRequest if is_graph else ExecRequest).model_validate(body)


class InferRequest(RootModel[Any]):
    """A body for `/exec` or for `/graph`, in which a tensor may lack its data."""

    root: Annotated[
        ExecRequest | GraphRequest, PlainValidator(_exec_or_graph, json_schema_input_type=ExecRequest | GraphRequest)
    ]
