"""Health, metrics and the API docs."""

import asyncio

import msgspec
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from opwire_app.api.access import STATIC
from opwire_app.api.call import Call, route
from opwire_app.api.openapi import document
from opwire_app.api.protocol import is_stopping
from opwire_app.service import metrics
from opwire_ops.core.errors import Overloaded
from opwire_ops.wire.writing import JSON


def require_ready(call: Call) -> None:
    if is_stopping(call.scope):
        raise Overloaded("the server is stopping, and only finishes the requests that it has")
    if not call.service.scheduler.ready:
        raise Overloaded("the kernels are still compiling; requests are served meanwhile, but slowly")


async def _live(call: Call) -> None:
    await call.reply_with({"status": "live"})


async def _ready(call: Call) -> None:
    require_ready(call)
    await call.reply_with({"status": "ready"})


async def _metrics(call: Call) -> None:
    """Outside the queue, since an overloaded server is the one to watch."""
    call.service.report_load()
    await call.reply([await asyncio.to_thread(call.service.metrics.text)], metrics.MEDIA)


async def _openapi(call: Call) -> None:
    await call.reply([msgspec.json.encode(document())], JSON)


async def _docs(call: Call) -> None:
    root = call.scope.get("root_path", "")
    assets = root + STATIC
    page = get_swagger_ui_html(
        openapi_url=f"{root}/openapi.json",
        title="opwire",
        swagger_js_url=f"{assets}/swagger-ui-bundle.js",
        swagger_css_url=f"{assets}/swagger-ui.css",
        swagger_favicon_url=f"{assets}/favicon.png",
    )
    await call.reply([page.body], "text/html; charset=utf-8")


async def _home(call: Call) -> None:
    await call.reply([], None, 307, [(b"location", b"docs")])


ROUTES: list[BaseRoute] = [
    route("GET", "/health/live", _live, "health"),
    route("GET", "/health/ready", _ready, "health"),
    route("GET", "/metrics", _metrics, "metrics"),
    route("GET", "/openapi.json", _openapi, "docs"),
    route("GET", "/docs", _docs, "docs"),
    route("GET", "/", _home, "docs"),
    Mount(STATIC, StaticFiles(packages=[("fastapi_offline", "static")])),
]
