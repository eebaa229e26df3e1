"""One request's way from its body to its reply: decode, build ops, infer, execute, encode."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from opwire_ops import dtypes
from opwire_ops.deadline import Deadline
from opwire_ops.errors import within
from opwire_ops.execution import execute
from opwire_ops.inference import Inference
from opwire_ops.memory import Lease
from opwire_ops.planning import Plan
from opwire_ops.spec import size_of
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.msgpack_values import MsgpackValue
from opwire_ops.wire.requests import Fields, Request
from opwire_ops.wire.values import Allowance
from opwire_ops.wire.writing import JSON, MSGPACK, Piece, json_bound, to_json, to_msgpack

# Handing a job to a thread costs about 0.2 ms, so work that is shorter than that stays on the event loop.
_TINY_BODY = 1 << 13
_TINY_NODES = 8
_TINY_ELEMENTS = 1 << 12

ENCODERS: dict[str, Callable[[Any], bytes]] = {JSON: msgspec.json.encode, MSGPACK: msgspec.msgpack.encode}


@dataclass
class Job:
    read: Callable[[Fields], Request]
    computes: bool  # or else it only infers
    body: memoryview
    request_type: str
    reply_type: str
    allowance: Allowance
    deadline: float
    _prepared: tuple[Request, Plan | Inference] | None = field(default=None, init=False)

    def is_tiny(self) -> bool:
        if len(self.body) > _TINY_BODY:
            return False
        _, plan = self._prepare()
        if isinstance(plan, Inference):
            return True
        results = [spec for step in plan.steps for spec in plan.inference.results[step.node]]
        sizes = [size_of(tuple(dim if dim is None else dim or 1 for dim in spec.shape)) for spec in results]
        return len(plan.steps) <= _TINY_NODES and sum(size or math.inf for size in sizes) <= _TINY_ELEMENTS

    def __call__(self) -> list[Piece]:
        request, plan = self._prepare()
        names = {} if request.names is None else {"names": request.names}
        if isinstance(plan, Inference):
            inferred = {"shapes": [x.shape for x in plan.outputs], "dtypes": [x.dtype for x in plan.outputs]}
            return [ENCODERS[self.reply_type](inferred | names)]
        outputs = execute(plan, self._lease, Deadline(self.deadline - time.monotonic()))
        rest = {
            "shapes": [output.shape for output in outputs],
            "dtypes": [dtypes.name_of(output.dtype) for output in outputs],
            "backend": plan.backend,
        }
        if self.reply_type == MSGPACK:
            return to_msgpack("outputs", outputs, rest | names)
        self._lease.reserve(sum(map(json_bound, outputs)), "the reply as JSON (msgpack needs none)")
        return to_json("outputs", outputs, rest | names)

    @property
    def _lease(self) -> Lease:
        return self.allowance.lease

    def _prepare(self) -> tuple[Request, Plan | Inference]:
        if self._prepared is None:
            reader = JsonValue if self.request_type == JSON else MsgpackValue
            with within("the body"):
                fields = reader.root(self.body, self.allowance).entries()
            request = self.read(fields)
            graph = request.graph
            self._prepared = (
                request,
                Plan(graph, backend=request.backend) if self.computes else Inference(graph),
            )
        return self._prepared
