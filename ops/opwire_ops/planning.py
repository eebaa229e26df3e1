"""What a run will do: the nodes that it needs, the pairs that it fuses, and when each value can go."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Literal, TypeAlias, get_args

from opwire_ops.catalog.gather import RowGather
from opwire_ops.catalog.scatter import TableScatter
from opwire_ops.catalog.segment import SegmentReduction
from opwire_ops.dtypes import Array
from opwire_ops.errors import InvalidArgument, missing_extra, show
from opwire_ops.graph import Graph, output_keys
from opwire_ops.inference import Feeds, Inference, require_feeds
from opwire_ops.op import Op
from opwire_ops.spec import Spec, bytes_of, size_of
from opwire_ops.tensors import Key, Stored, key_of

Backend: TypeAlias = Literal["auto", "numpy", "numba"]

_SLOWEST_ON_NUMPY, _SENDING = 32, 16  # the work of one element


@dataclass
class Step:
    node: Op
    specs: list[Spec]
    reads: list[Key | None]  # for each operand, the computed value that it needs; None if `specs` has it all
    on_numba: bool
    fused: bool = False  # a gather that only locates its rows, for the step that pools them
    patches: str | None = None  # the stored tensor whose rows this scatter changes in place
    frees: list[Key] = field(default_factory=list)


class Plan:
    """`stored` has the data of the graph's stored tensors, and `into` a name, or None, to store each output under."""

    def __init__(
        self,
        graph: Graph,
        feeds: Feeds | None = None,
        backend: str = "auto",
        stored: Mapping[str, Array] | None = None,
        into: Sequence[str | None] | None = None,
    ) -> None:
        if graph.stored and stored is None:
            raise InvalidArgument(f"Stored({next(iter(graph.stored))!r}) is on a server: run this with a Client")
        self.graph = graph
        self.into = into or [None] * len(graph.outputs)
        self.inference = Inference(graph, feeds, stored)
        require_feeds(graph, self.inference.placeholders)
        self.steps = self._needed_steps(uses_numba(backend))
        if into:
            self._mark_patches()
        self._fuse()
        self._schedule_frees()

    @property
    def backend(self) -> str:
        """What runs: `numpy`, `numba` or `mixed`."""
        on_numba = {step.on_numba for step in self.steps}
        return "mixed" if len(on_numba) > 1 else "numba" if True in on_numba else "numpy"

    @property
    def work(self) -> float:
        """A rough cost of running it and sending its outputs, in the units of `deadline.py`."""
        total = 0.0
        for step in self.steps:
            # Of a table, only the rows that are picked or patched are touched.
            read = step.specs[1:] if step.patches or isinstance(step.node, RowGather) else step.specs
            written = [] if step.patches else self.inference.results[step.node]
            total += _elements([*read, *written]) * (1 if step.on_numba else _SLOWEST_ON_NUMPY)
        sent = [spec for spec, name in zip(self.inference.outputs, self.into, strict=True) if name is None]
        return total + _SENDING * _elements(sent)

    def _needed_steps(self, numba: bool) -> list[Step]:
        """Back from the outputs. A node is left out if others need only a shape that inference has found."""
        needed = {key_of(output)[0] for output in self.graph.outputs}
        steps = []
        for node in reversed(self.graph.nodes):
            if id(node) in needed:
                specs = self.inference.operands[node]
                reads = [
                    None
                    if x.key in self.graph.leaves or (x.role.spec_only and size_of(spec.shape) is not None)
                    else x.key
                    for x, spec in zip(node._operands, specs, strict=True)
                ]
                needed.update(key[0] for key in reads if key)
                steps.append(Step(node, specs, reads, numba and "numba" in node.schema["backends"]))
        return steps[::-1]

    def _mark_patches(self) -> None:
        written = set(zip(map(key_of, self.graph.outputs), self.into, strict=True))
        for step in self.steps:
            if isinstance(node := step.node, TableScatter) and isinstance(node.data, Stored):
                step.patches = node.data.name if (key_of(node), node.data.name) in written else None

    def _fuse(self) -> None:
        gathers = {key_of(s.node): s for s in self.steps if s.on_numba and isinstance(s.node, RowGather)}
        if not gathers:
            return
        uses = Counter([key for step in self.steps for key in step.reads])
        uses.update(map(key_of, self.graph.outputs))
        patched = {key_of(step.node) for step in self.steps if step.patches}
        for step in self.steps:
            if isinstance(step.node, SegmentReduction) and (rows := step.reads[0]) in gathers:
                gather = gathers[rows]
                possible = uses[rows] == 1 and gather.reads[0] not in patched
                gather.fused = possible and _pays_to_fuse(gather, *step.specs[:2])

    def _schedule_frees(self) -> None:
        last_use: dict[Key, Step] = {}
        tables: dict[Key | None, Key | None] = {}  # the table that each fused gather's result points into
        for step in self.steps:
            held = [*output_keys(step.node), *step.reads, *map(tables.get, step.reads)]
            last_use.update((key, step) for key in held if key)
            if step.fused:
                tables[key_of(step.node)] = step.reads[0]
        kept = set(map(key_of, self.graph.outputs))
        for key, step in last_use.items():
            if key not in kept:
                step.frees.append(key)


def _elements(specs: list[Spec]) -> float:
    """An empty axis counts as one, since the other axes may still be walked."""
    return sum([math.inf if None in spec.shape else math.prod(filter(None, spec.shape)) for spec in specs])


def _pays_to_fuse(gather: Step, rows: Spec, segment_ids: Spec) -> bool:
    """Whether each gathered row has one segment id, and is larger than the row number that would stand for it."""
    assert isinstance(gather.node, RowGather)
    row = Spec(rows.dtype, rows.shape[len(segment_ids.shape) :])
    return gather.node._row_rank(*gather.specs) == len(row.shape) and bytes_of(row) not in range(9)


def check_backend(backend: object) -> str:
    if not isinstance(backend, str) or backend not in get_args(Backend):
        raise InvalidArgument(f"backend is {show(backend)}, expected auto, numpy or numba")
    return backend


def uses_numba(backend: str) -> bool:
    if check_backend(backend) == "numba" and not _has_numba():
        raise missing_extra("the numba backend", "server")
    return backend != "numpy" and _has_numba()


@cache
def _has_numba() -> bool:
    return find_spec("numba") is not None
