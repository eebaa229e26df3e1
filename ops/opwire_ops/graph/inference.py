"""The dtype and shape of every value in a graph, found without computing any."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, IndexOutOfRange, InvalidArgument, OpwireError, within
from opwire_ops.core.spec import Known, Shape, Spec
from opwire_ops.core.untyped import Untyped, widest
from opwire_ops.graph.feeds import Feeds, bind
from opwire_ops.graph.fields import Input
from opwire_ops.graph.graph import Graph, output_keys
from opwire_ops.graph.op import Op, Operand
from opwire_ops.graph.tensors import Key, Output, Stored, Tensor, TensorLike, actual, key_of, read_data

_MAX_LISTED_OUTPUTS = 1 << 20  # of ops such as `unstack`, each of which makes thousands of values from a few bytes


class UntypedSpec(NamedTuple):
    """What decides the dtype that an op takes untyped numbers in, without the numbers."""

    shape: Shape
    written: str | None
    unsigned: bool  # only uint64 holds them

    @classmethod
    def of(cls, numbers: Untyped) -> "UntypedSpec":
        return cls(numbers.values.shape, numbers.written, numbers.values.dtype == np.uint64)


Given: TypeAlias = Spec | Untyped | UntypedSpec


def infer(outputs: Sequence[TensorLike]) -> list[Spec]:
    inference = Inference(Graph(outputs))
    return [Spec(spec.dtype, spec.shape) for spec in inference.outputs]


Tensor._infer_specs = infer


def static_spec(tensor: TensorLike) -> Spec:
    """The spec of a tensor, without feeds. Each op keeps its specs, so a chain of such calls takes linear time."""
    graph = Graph([actual(tensor)], stop=lambda op: "_static_specs" in vars(op))
    given = {}
    for key, leaf in graph.leaves.items():
        if isinstance(op := leaf.op if isinstance(leaf, Output) else leaf, Op):
            given[key] = vars(op)["_static_specs"][key[1]]
    inference = Inference(graph, given=given)
    for node, specs in inference.results.items():
        vars(node)["_static_specs"] = specs
    return Spec(inference.outputs[0].dtype, inference.outputs[0].shape)


class Inference:
    """The spec of every value in a graph. The spec of data is `Known`, and holds it in the dtype that its op takes.

    `given` overrides the specs of some leaves. It must include each placeholder that is fed a stored tensor.
    """

    def __init__(self, graph: Graph, feeds: Feeds | None = None, given: Mapping[Key, Given] | None = None) -> None:
        self.graph = graph
        given, bound = given or {}, bind(graph, feeds)
        self.placeholders = {key: feed for key, feed in bound.items() if isinstance(feed, Spec) and key not in given}
        self._specs: dict[Key, Given] = {**self.placeholders, **given}
        for leaf in graph.stored.values():
            if key_of(leaf) not in given:
                self._specs[key_of(leaf)] = _last_seen(leaf)
        self.operands: dict[Op, list[Spec]] = {}
        self.results: dict[Op, list[Spec]] = {}
        self._listed_outputs = 0
        self._add(graph.nodes)
        self.outputs = [self.spec_of(output) for output in graph.outputs]

    def _add(self, nodes: Sequence[Op]) -> None:
        for node in nodes:
            try:
                specs = self.operands[node] = self._type_operands(node._operands)
                self.results[node] = self._results_of(node, specs)
            except OpwireError as error:
                raise self.graph.blame(error, node) from None
            self._specs.update(zip(output_keys(node), self.results[node], strict=True))
            if node._num_outputs < 0:
                self._listed_outputs += node._output_count
                if self._listed_outputs > _MAX_LISTED_OUTPUTS:
                    raise InvalidArgument(f"the graph's ops have over {_MAX_LISTED_OUTPUTS} outputs together")

    def _results_of(self, node: Op, specs: list[Spec]) -> list[Spec]:
        return [_own_spec(result, specs) for result in node._infer(*node._for_hooks(specs))]

    def spec_of(self, tensor: TensorLike) -> Spec:
        """The spec of a value of the graph, or of an op on such values. Untyped numbers have their written dtype."""
        if isinstance(tensor, Op | Output) and key_of(tensor) not in self._specs:
            self._add(Graph([tensor], stop=self.results.__contains__).nodes)
        spec = self._lookup(key_of(tensor), tensor)
        if isinstance(spec, UntypedSpec):
            return Spec(spec.written or "float64", spec.shape)
        return Known(spec.as_written()) if isinstance(spec, Untyped) else spec

    def _lookup(self, key: Key, tensor: TensorLike) -> Given:
        if key not in self._specs:
            data = read_data(tensor)
            self._specs[key] = data if isinstance(data, Untyped) else Known(data)
        return self._specs[key]

    def _type_operands(self, operands: Sequence[Operand]) -> list[Spec]:
        found = []
        for operand in operands:
            try:
                found.append((operand, self._lookup(operand.key, operand.tensor)))
            except OpwireError as error:
                raise error._at(operand.label) from None
        shared = _shared_dtype([pair for pair in found if pair[0].role.shared])
        return [_typed(operand, spec, shared if operand.role.shared else None) for operand, spec in found]


def _last_seen(stored: Stored) -> Spec:
    if (spec := stored.spec) is None:
        raise InvalidArgument(f"only its server knows the dtype and shape of {stored!r}: use client.infer")
    return spec


def _own_spec(result: Spec, inputs: Sequence[Spec]) -> Spec:
    """An op may answer with an input's spec, to say that its result is alike. The values are still the input's."""
    borrowed = isinstance(result, Known) and any(result is spec for spec in inputs)
    return Spec(result.dtype, result.shape) if borrowed else result


def _shared_dtype(siblings: list[tuple[Operand, Given]]) -> str | None:
    """The dtype that these inputs share: that of the typed ones, or else the widest that any is written in."""
    typed = [(operand.label, spec.dtype) for operand, spec in siblings if isinstance(spec, Spec)]
    if not typed:
        return widest(spec.written for _, spec in siblings if not isinstance(spec, Spec))
    first, expected = typed[0]
    for label, dtype in typed:
        if dtype != expected:
            raise DtypeMismatch(f"{first} is {expected} but {label} is {dtype}; they must agree, so cast one")
    return expected


def _typed(operand: Operand, spec: Given, shared: str | None) -> Spec:
    role = operand.role
    if isinstance(spec, Untyped):
        with within(operand.label):
            if role.kind == "index":
                _require_exact_indices(spec.values)
            spec = Known(spec.typed(_dtype_for(role, UntypedSpec.of(spec), shared)))
    elif isinstance(spec, UntypedSpec):
        spec = Spec(_dtype_for(role, spec, shared), spec.shape)
    if spec.dtype not in role.dtypes:
        raise DtypeMismatch(f"{operand.label} is {spec.dtype}, but its dtype must be {role.dtype_words}")
    return spec


def _dtype_for(role: Input, numbers: UntypedSpec, shared: str | None) -> str:
    if role.dtypes == ("bool",):
        return "bool"
    if shared or role.dtypes != dtypes.INTEGERS:
        return shared or numbers.written or ("float64" if "float64" in role.dtypes else "int64")
    return "uint64" if numbers.unsigned else "int64"


def _require_exact_indices(values: Array) -> None:
    if values.dtype == np.float64 and (beyond := np.isfinite(values) & (np.abs(values) >= 2**53)).any():
        raise IndexOutOfRange(f"{values[beyond][0]} is out of range for any axis")
