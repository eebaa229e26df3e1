"""The routes that take tensors. They are plain ASGI: FastAPI's body handling would copy and decode it all."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from opwire_app.server.jobs import Job
from opwire_app.server.media import reply_type, request_type
from opwire_app.server.scheduler import Scheduler
from opwire_app.server.transfer import BODY_READ, receive_body, send_body
from opwire_app.settings import Settings
from opwire_ops import registry
from opwire_ops.memory import Budget, Lease, out_of_memory
from opwire_ops.wire.requests import Fields, Request, read_exec, read_graph, read_infer, read_op
from opwire_ops.wire.values import Allowance


def tensor_routes(settings: Settings, scheduler: Scheduler) -> list[Route]:
    endpoint = partial(_Endpoint, settings, scheduler, Budget(settings.max_memory_bytes // settings.workers))
    endpoints = {
        "/graph": endpoint(lambda: read_graph),
        "/exec": endpoint(lambda: read_exec),
        "/ops/{name}": endpoint(lambda name: partial(read_op, registry.find(name))),
        "/infer": endpoint(lambda: read_infer, computes=False),
    }
    return [Route(path, app, methods=["POST"]) for path, app in endpoints.items()]


@dataclass(frozen=True)
class _Endpoint:
    settings: Settings
    scheduler: Scheduler
    budget: Budget
    reader_for: Callable[..., Callable[[Fields], Request]]  # takes the parameters in the path
    computes: bool = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        settings = self.settings
        read = self.reader_for(**scope["path_params"])
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        media = request_type(headers)
        reply = reply_type(headers.get("accept", ""), media)
        with Lease(self.budget) as lease:
            try:
                body = await receive_body(receive, headers.get("content-length"), media, lease, settings)
                scope[BODY_READ] = True
                allowance = Allowance(settings.max_json_bytes, lease)
                deadline = time.monotonic() + settings.timeout
                pieces = await self.scheduler.run(Job(read, self.computes, body, media, reply, allowance, deadline))
            except MemoryError:
                raise out_of_memory() from None
            await send_body(send, pieces, reply, settings.timeout)
