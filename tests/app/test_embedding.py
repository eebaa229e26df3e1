"""The application as any FastAPI application is used: extended, tested, mounted, and served by plain uvicorn."""

import re
import subprocess
import sys

import httpx
import numpy as np
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.testclient import TestClient
from pydantic import BaseModel

import opwire
from opwire_app import Settings, create_app
from tests.support.servers import JSON, environment, eventually, free_port, refusal

NEG = {"x": [1, 2]}


@pytest.fixture
def app(tmp_path, thread_count):
    return create_app(Settings(store=tmp_path))


def negated(http, prefix=""):
    return http.post(f"{prefix}/ops/neg", json=NEG).raise_for_status().json()["outputs"][0]["data"]


def test_under_the_test_client_with_and_without_its_lifespan(app):
    assert negated(TestClient(app)) == [-1, -2]
    for value in (1, 2):
        with TestClient(app) as http:
            eventually(lambda: http.get("/health/ready").status_code == 200)
            http.put("/tensors/t", json=[value]).raise_for_status()
            assert http.get("/tensors/t").json()["data"] == [value]


def test_added_middleware(app):
    app.add_middleware(GZipMiddleware)
    app.add_middleware(CORSMiddleware, allow_origins=["https://example.com"])

    @app.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["x-stamp"] = request.method
        return response

    with TestClient(app, headers={"origin": "https://example.com"}) as http:
        large = http.post("/ops/range", json={"start": 0, "limit": 100_000})
        assert large.json()["outputs"][0]["data"] == list(range(100_000))
        assert large.headers["content-encoding"] == "gzip"
        http.put("/tensors/t", json=[3]).raise_for_status()
        for response, status in (large, 200), (http.get("/tensors/t"), 200), (http.post("/ops/neg", json={}), 422):
            assert (response.status_code, response.headers["x-stamp"]) == (status, response.request.method)
            assert response.headers["access-control-allow-origin"] == "https://example.com"


def test_an_added_route_is_served_and_documented_and_keeps_fastapis_errors(app):
    class Numbers(BaseModel):
        values: list[float]

    assert "/total" not in app.openapi()["paths"]

    @app.post("/total")
    def total(numbers: Numbers) -> float:
        if not numbers.values:
            raise HTTPException(404)
        return float(opwire.run(opwire.ReduceSum(np.array(numbers.values))))

    http = TestClient(app)
    assert http.post("/total", json={"values": [1, 2]}).json() == 3
    assert http.post("/total", json={"values": []}).json() == {"detail": "Not Found"}
    assert http.post("/total", json={}).json()["detail"][0]["type"] == "missing"
    document = http.get("/openapi.json").json()
    assert list(document["paths"]["/total"]["post"]["requestBody"]["content"]) == [JSON]
    assert {"Numbers", "GatherNd"} < set(document["components"]["schemas"])


def assert_docs_work_under(prefix, http):
    page = http.get(f"{prefix}/", follow_redirects=True)
    assert page.url.path == f"{prefix}/docs"
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.text)
    assert f"{prefix}/openapi.json" in links
    assert all(link.startswith(prefix) and http.get(link).status_code == 200 for link in links)
    assert http.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": prefix}]


def test_mounted_at_a_prefix_with_no_further_wiring(tmp_path, thread_count):
    host = FastAPI()
    host.mount("/tensor/ops", create_app(Settings(store=tmp_path, token="secret")))
    with TestClient(host) as http:
        eventually(lambda: http.get("/tensor/ops/health/ready").status_code == 200)
        assert_docs_work_under("/tensor/ops", http)
        assert refusal(http.post("/tensor/ops/ops/neg", json=NEG)) == (401, "unauthorized")
        http.headers["authorization"] = "Bearer secret"
        assert negated(http, "/tensor/ops") == [-1, -2]
        assert refusal(http.get("/tensor/ops/nowhere")) == (404, "not_found")
        assert http.get("/tensor/ops/exec").headers["allow"] == "POST"


def test_behind_a_proxys_prefix(app):
    with TestClient(app, root_path="/api") as http:
        assert negated(http, "/api") == [-1, -2]
        assert_docs_work_under("/api", http)


def test_plain_uvicorn_serves_the_factory(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "--factory", "opwire_app:create_app", "--port", str(port)]

    def is_ready():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health/ready", verify=False).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen([*command, "--root-path", "/api"], env=environment(OPWIRE_STORE=str(tmp_path))) as process:
        try:
            eventually(is_ready)
            with opwire.Client(f"127.0.0.1:{port}") as client:
                x = np.arange(2.0**20)
                np.testing.assert_array_equal(client.run(opwire.MergeAddOp(client.put("x", x), x)), 2 * x)
            assert "/api/openapi.json" in httpx.get(f"http://127.0.0.1:{port}/docs", verify=False).text
        finally:
            process.kill()


def test_the_earlier_import_paths():
    from opwire_app.server.app import create_app as earlier
    from opwire_app.settings import Settings as EarlierSettings
    from opwire_ops import dtypes
    from opwire_ops.fields import IArg, Number  # noqa: F401
    from opwire_ops.op import Example, Gradients, Op  # noqa: F401
    from opwire_ops.spec import Spec, axis_of  # noqa: F401
    from opwire_ops.tensors import Tensor

    assert (earlier, EarlierSettings, Op, Spec, Tensor) == (create_app, Settings, opwire.Op, opwire.Spec, opwire.Tensor)
    assert dtypes.accumulator("float32") == "float64"
