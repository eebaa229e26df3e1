"""Starts that must fail, and one that must not."""

import subprocess

import pytest
from fastapi.testclient import TestClient

from opwire_app import Settings, create_app
from opwire_app.service import service
from tests.support.servers import COMMAND, environment, eventually, free_port, refusal

BROKEN = """
import opwire_ops.runtime.warm_up

def fail():
    raise OSError("no room for a kernel")

opwire_ops.runtime.warm_up.warm_up = fail
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_failed_warm_up_fails_the_start_with_its_cause(tmp_path, workers):
    (tmp_path / "sitecustomize.py").write_text(BROKEN)
    variables = environment(OPWIRE_STORE=str(tmp_path / "store"))
    variables["PYTHONPATH"] = f"{tmp_path}:{variables.get('PYTHONPATH', '')}"
    command = [COMMAND, "serve", "--port", str(free_port()), "--workers", workers]
    run = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert run.returncode != 0
    assert "no room for a kernel" in run.stderr


def test_an_embedded_app_reports_a_failed_warm_up_to_both_probes(tmp_path, monkeypatch, thread_count):
    monkeypatch.setattr(service, "warm_up", lambda: 1 / 0)
    with TestClient(create_app(Settings(store=tmp_path))) as http:
        eventually(lambda: http.get("/health/ready").status_code != 503)
        for probe in ("/health/ready", "/health/live", "/v2/health/live"):
            assert refusal(http.get(probe)) == (500, "internal")
            assert "ZeroDivisionError" in http.get(probe).json()["error"]


def test_the_port_that_kubernetes_sets_for_a_service_is_ignored_with_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("OPWIRE_PORT", "tcp://192.0.2.1:9000")
    assert Settings().port == 8000
    assert "OPWIRE_PORT is ignored" in caplog.text
    monkeypatch.setenv("OPWIRE_PORT", "9000")
    assert Settings().port == 9000
