"""What a run will do: the nodes that it needs, the steps that it fuses, and when each value can go."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Literal, TypeAlias, get_args

from opwire_ops.catalog.formula import Formula
from opwire_ops.catalog.layout.joining import Concat
from opwire_ops.catalog.scatter import TableScatter
from opwire_ops.core.errors import InvalidArgument, missing_extra, show
from opwire_ops.core.spec import Spec, bytes_of, concrete, size_of, values_in
from opwire_ops.graph.feeds import Feeds, check_feed, require_feeds, stored_feeds
from opwire_ops.graph.graph import Graph, output_keys
from opwire_ops.graph.inference import Given
from opwire_ops.graph.op import Op, Operand
from opwire_ops.graph.tensors import Key, Stored, key_of
from opwire_ops.runtime.chains import Chain, chained
from opwire_ops.runtime.folding import FoldingInference
from opwire_ops.runtime.fusion import fuse_pooling

Backend: TypeAlias = Literal["auto", "numpy", "numba"]
_BACKENDS = get_args(Backend)


@dataclass
class Step:
    """One node of a plan, with the specs of its inputs and results. What follows from those is worked out once."""

    node: Op
    specs: list[Spec]
    results: list[Spec]
    reads: list[Key | None]  # for each operand, the computed or late value that it needs; None if `specs` has it all
    writes: list[Key]
    on_numba: bool
    settled: bool  # no value that it reads can change what inference has found
    fused: bool = False  # a gather that only locates its rows, or a product that only notes their weights
    patches: bool = False  # a scatter or an append on its way into the stored tensor, which it does not copy
    parts: "Plan | None" = None  # of a formula
    frees: list[Key] = field(default_factory=list)

    @property
    def blamed(self) -> Op:
        """The graph's node that an error in this step names."""
        return self.node._last if isinstance(self.node, Chain) else self.node

    @cached_property
    def work(self) -> int:
        return self.node._work(*self.node._for_hooks(self.specs))

    @cached_property
    def size(self) -> int:
        """The elements of its first result, or 0 if only computing reveals them."""
        return size_of(self.results[0].shape) or 0

    @cached_property
    def room(self) -> int:
        """The bytes to reserve. A size that only computing reveals is at most an input's, and is added then."""
        for spec in self.results:
            if bytes_of(spec) == 0:
                concrete(spec.shape)  # raises if NumPy cannot make an empty array of this shape
        return sum(bytes_of(spec) or 0 for spec in self.results)


class Plan:
    """The steps that compute a graph's outputs, in order. Any number of threads may run a plan at once.

    `late` has the specs of the leaves whose data comes with each run, which include the stored tensors.
    `into` has a name, or None, to store each output under. `stored` names the tensor that each stored leaf reads.
    """

    def __init__(
        self,
        graph: Graph,
        feeds: Feeds | None = None,
        backend: str = "auto",
        late: Mapping[Key, Given] | None = None,
        into: Sequence[str | None] | None = None,
        stored: Mapping[Key, str] | None = None,
    ) -> None:
        self.graph, self._late, self._asked_backend = graph, late or {}, backend
        for leaf in graph.stored.values():
            self._stored_spec(key_of(leaf), leaf)
        for placeholder, feed in stored_feeds(graph, feeds).items():
            check_feed(placeholder, self._stored_spec(key_of(placeholder), feed))
        self.into = into or [None] * len(graph.outputs)
        self.inference = FoldingInference(graph, feeds, late)
        require_feeds(graph, self.inference.placeholders)
        self.steps = self._needed_steps(uses_numba(backend))
        self.in_place: set[tuple[Key, str | None]] = set()  # the outputs that patch, each with its stored tensor
        if into and stored:
            self._mark_patches(stored)
        fuse_pooling(self.steps, map(key_of, graph.outputs))
        if uses_numba(backend):
            self.steps = chained(self.steps, map(key_of, graph.outputs))
        self._schedule_frees()

    @cached_property
    def backend(self) -> str:
        """What runs: `numpy`, `numba` or `mixed`. A formula counts as NumPy, as its schema says."""
        on_numba = {step.on_numba for step in self.steps}
        return "mixed" if len(on_numba) > 1 else "numba" if True in on_numba else "numpy"

    def _stored_spec(self, key: Key, tensor: Stored) -> Spec:
        if not isinstance(spec := self._late.get(key), Spec):
            raise InvalidArgument(
                f"Stored({tensor.name!r}) is on a server: run this with a Client, or the command with --url"
            )
        return spec

    def _needed_steps(self, numba: bool) -> list[Step]:
        """The steps that the outputs depend on. A node is left out if inference has found all that is needed of it."""
        needed = {key_of(output)[0] for output in self.graph.outputs}
        steps = []
        for node in reversed(self.graph.nodes):
            if id(node) in needed:
                specs = self.inference.operands[node]
                reads, settled = [], True
                for operand, spec in zip(node._operands, specs, strict=True):
                    reads.append(key := self._value_read(operand, spec))
                    if key:
                        needed.add(key[0])
                        settled = settled and not operand.role.sets_shape and None not in spec.shape
                results = self.inference.results[node]
                on_numba = numba and self._uses_kernel(node, specs, results)
                parts = self.plan_formula(node, specs) if isinstance(node, Formula) and not on_numba else None
                steps.append(Step(node, specs, results, reads, output_keys(node), on_numba, settled, parts=parts))
        return steps[::-1]

    def _uses_kernel(self, node: Op, specs: list[Spec], results: list[Spec]) -> bool:
        if not (node._has_kernel() and node._kernel_takes(*node._for_hooks(specs))):
            return False
        sizes = [size_of(spec.shape) for spec in (*specs, *results)]
        return self._asked_backend == "numba" or any(size is None or size >= node._kernel_elements() for size in sizes)

    def plan_formula(self, node: Formula, specs: Sequence[Spec]) -> "Plan":
        """The plan of a formula's body. Its late values are the formula's operands."""
        body = node._body(specs)
        return Plan(body, backend=self._asked_backend, late=body.specs)

    def all_steps(self) -> Iterator[Step]:
        """The steps, with the parts of each formula in place of it."""
        for step in self.steps:
            yield from step.parts.all_steps() if step.parts else [step]

    def _value_read(self, operand: Operand, spec: Spec) -> Key | None:
        is_known = values_in(spec) is not None or (operand.role.spec_only and None not in spec.shape)
        return None if is_known else operand.key

    def _mark_patches(self, stored: Mapping[Key, str]) -> None:
        """Finds the chains of scatters and appends that start from the stored tensor that they are written into."""
        by_result = {key_of(step.node): step for step in self.steps if _can_patch(step)}
        for output, name in zip(map(key_of, self.graph.outputs), self.into, strict=True):
            chain, key = [], output
            while name and (step := by_result.get(key)) and (source := step.reads[0]):
                chain.append(step)
                key = source
            if chain and stored.get(key) == name:
                self.in_place.add((output, name))
                for step in chain:
                    step.patches = True

    def _schedule_frees(self) -> None:
        last_use: dict[Key, Step] = {}
        behind: dict[Key | None, list[Key | None]] = {}  # the values that each fused step's result points into
        for step in self.steps:
            held = [*step.writes, *step.reads, *(key for read in step.reads for key in behind.get(read, ()))]
            last_use.update((key, step) for key in held if key)
            if step.fused:
                behind[step.writes[0]] = held
        kept = {*map(key_of, self.graph.outputs), *self._late}
        for key, step in last_use.items():
            if key not in kept:
                step.frees.append(key)


def _can_patch(step: Step) -> bool:
    """Whether the step only changes rows of its first input, or adds rows at its end."""
    if isinstance(step.node, Concat):
        rank = len(step.specs[0].shape)
        return len(step.specs) > 1 and rank > 0 and step.node.axis in (0, -rank)
    return isinstance(step.node, TableScatter)


def check_backend(backend: object) -> str:
    if not isinstance(backend, str) or backend not in _BACKENDS:
        raise InvalidArgument(f"backend is {show(backend)}, expected auto, numpy or numba")
    return backend


def uses_numba(backend: str) -> bool:
    if check_backend(backend) == "numba" and not _has_numba():
        raise missing_extra("the numba backend", "server")
    return backend != "numpy" and _has_numba()


@cache
def _has_numba() -> bool:
    return find_spec("numba") is not None
