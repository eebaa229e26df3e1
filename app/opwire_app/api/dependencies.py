"""What the routes share through `Depends`: the service, the token's check, and the body."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, SecretStr

from opwire_app.api.bodies import BodyReader, undecoded
from opwire_app.api.media import body_type
from opwire_app.api.schemas.envelope import validate
from opwire_app.service.jobs import Job
from opwire_app.service.service import Service
from opwire_ops.core.errors import Unauthorized, within


async def get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


class Authorize(HTTPBearer):
    """Checks the token, and gives the request's job. PUT and DELETE need the right to write."""

    async def __call__(self, request: Request) -> Job:  # type: ignore[override]
        job: Job = request.state.opwire.job
        settings = job.service.settings
        if "opwire-read-only" in request.headers:
            job.why_read_only = "it has the header Opwire-Read-Only"
        if settings.token or settings.read_token:
            if not (given := await super().__call__(request)):
                raise Unauthorized(
                    "this server needs a token: send the header 'Authorization: Bearer <token>', "
                    "or set OPWIRE_TOKEN for the SDK and the command"
                )
            writes, reads = (_matches(given.credentials, token) for token in (settings.token, settings.read_token))
            if not (writes or reads):
                raise Unauthorized("the token is not one of this server's")
            if not writes:
                job.why_read_only = "it has the read token"
        if request.method in ("PUT", "DELETE"):
            job.require_write()
        return job


def _matches(given: str, token: SecretStr | None) -> bool:
    """Compares digests, which have one length, so that the time it takes tells nothing about the token."""
    texts = given.strip(), token.get_secret_value() if token else ""
    return hmac.compare_digest(*(hashlib.sha256(text.encode()).digest() for text in texts)) and token is not None


class Body:
    """Reads a JSON or msgpack body, and validates it as `model`. List it after the job, so that the token comes first.

    FastAPI reads its own body parameters before any dependency, copies them, and decodes them whole on the event loop.
    """

    def __init__(self, model: type[BaseModel], example: Mapping[str, Any] | None = None) -> None:
        self.model, self.example = model, example

    async def __call__(self, request: Request) -> Any:
        job, media = request.state.opwire.job, body_type(request)
        body = await BodyReader(request).read(media)
        return await self.decode(job, body, media)

    async def decode(self, job: Job, body: memoryview, media: str) -> Any:
        def decode() -> BaseModel:
            with within("the body"):
                fields = undecoded(job, body, media).entries()
            return validate(self.model, fields)

        return await job.run_or_inline(decode, job.body_cost)


authorize = Authorize(scheme_name="token", auto_error=False)

CurrentService = Annotated[Service, Depends(get_service)]
CurrentJob = Annotated[Job, Depends(authorize)]
