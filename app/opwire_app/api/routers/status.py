"""Health and metrics, which are answered however busy the server is, and the way to the API docs."""

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from opwire_app.api.dependencies import CurrentJob, CurrentService
from opwire_app.api.routing import Router
from opwire_app.api.schemas.results import Health
from opwire_app.service import metrics

_TEXT = {"text/plain": {"schema": {"type": "string"}}}

router = Router()


@router.get("/health/live", tags=["health"])
async def check_live(service: CurrentService) -> Health:
    """Answers while the server runs."""
    service.require_live()
    return Health(status="live")


@router.get("/health/ready", tags=["health"])
async def check_ready(service: CurrentService) -> Health:
    """Gives 503 until the common kernels are compiled, and while the server stops."""
    service.require_ready()
    return Health(status="ready")


@router.get("/metrics", tags=["metrics"], response_class=Response, responses={200: {"content": _TEXT}})
def get_metrics(job: CurrentJob) -> Response:
    """Gives the metrics of all workers, in Prometheus's format."""
    job.service.report_load()
    return Response(job.service.metrics.text(), media_type=metrics.MEDIA)


@router.get("/", tags=["docs"], include_in_schema=False)
async def go_to_docs(request: Request) -> Response:
    return RedirectResponse(f"{request.scope.get('root_path', '')}/docs")
