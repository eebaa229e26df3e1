import asyncio
import io
import socket
import ssl
import subprocess

import httpx
import numpy as np
import pytest
import trustme
from fastapi.routing import iter_route_contexts

import opwire
from opwire_app.main import create_app
from opwire_app.settings import Settings
from tests.support.servers import COMMAND, JSON, Server, environment, free_port, refusal

WRITE, READ = "write-0123456789", "read-0123456789"
DOCS = {"/", "/docs", "/docs/oauth2-redirect", "/openapi.json"}
PUBLIC = {*DOCS, "/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
POSTS_THAT_WRITE = {"/restore", *(f"/tables/absent/{verb}" for verb in ("step", "upsert", "remove", "evict"))}
NEGATE = {"inputs": {"x": [1]}, "nodes": [{"name": "y", "op": {"name": "neg"}, "inputs": ["x"]}], "outputs": ["y"]}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def guarded():
    with Server("--access-log", OPWIRE_TOKEN=f"{WRITE}\n", OPWIRE_READ_TOKEN=READ) as server:
        yield server


def test_each_route_needs_the_right_token(guarded, tmp_path, thread_count):
    routes = [route for route in iter_route_contexts(create_app(Settings(store=tmp_path)).routes) if route.methods]
    assert len(routes) > 25
    assert {route.path for route in routes} > PUBLIC
    for route in routes:
        for method in route.methods:
            path = route.path_format.format(name="absent", version="1")
            headers = [{}, bearer("wrong"), bearer(WRITE[:-1]), {"authorization": WRITE}, bearer(READ), bearer(WRITE)]
            statuses = [guarded.http.request(method, path, headers=each).status_code for each in headers]
            denied = [status if status in (401, 403) else None for status in statuses]
            writes = method in ("PUT", "DELETE") or path in POSTS_THAT_WRITE
            assert denied == ([None] * 6 if path in PUBLIC else [401] * 4 + [403 if writes else None, None]), route


def test_what_is_not_a_route_tells_nothing_without_a_token(guarded):
    for path in ("/nowhere", "/docs/../ops", "/health/live/../../metrics", "/docs/static/%2e%2e/%2e%2e/ops"):
        with socket.create_connection(("127.0.0.1", guarded.port)) as connection:
            connection.sendall(f"GET {path} HTTP/1.1\r\nhost: here\r\n\r\n".encode())
            assert connection.recv(12)[-3:] in (b"401", b"404")
    response = guarded.http.get("/ops")
    assert (*refusal(response), response.headers["www-authenticate"]) == (401, "unauthorized", "Bearer")


def test_a_token_is_checked_before_the_body_is_read(guarded):
    for token, status in ("wrong", b"401"), (READ, b"403"):
        with socket.create_connection(("127.0.0.1", guarded.port), timeout=30) as connection:
            head = f"PUT /tensors/x HTTP/1.1\r\nauthorization: bearer {token}\r\ncontent-type: {JSON}\r\n"
            connection.sendall(f"{head}expect: 100-continue\r\ncontent-length: 1000\r\n\r\n".encode())
            assert connection.recv(12) == b"HTTP/1.1 " + status


def test_the_read_token_cannot_write_through_into(guarded):
    assert guarded.http.put("/graphs/sets", json=NEGATE | {"into": ["t"]}, headers=bearer(WRITE)).status_code == 200
    for path, body in {
        "/graph": NEGATE | {"into": ["t"]},
        "/exec": {"op": {"name": "neg"}, "inputs": [[1]], "into": ["t"]},
        "/ops/neg": {"x": [1], "into": ["t"]},
        "/graphs/sets/run": {},
        "/v2/models/sets/infer": {"inputs": []},
    }.items():
        assert refusal(guarded.post(path, body, **bearer(READ))) == (403, "forbidden")
    with opwire.Client(guarded.url, token=WRITE) as writer, opwire.Client(guarded.url, token=READ) as reader:
        assert reader.tensors() == []
        op = opwire.Neg(np.ones(2))
        writer.run(op, into="t")
        with pytest.raises(opwire.Forbidden):  # the very body that was just allowed
            reader.run(op, into="t")
        assert reader.run(opwire.Neg(opwire.Stored("t"))).tolist() == [1, 1]


def test_tokens_are_never_logged(guarded):
    for token in (WRITE, READ, f"{WRITE}-mistyped"):
        guarded.http.get(f"/tensors/absent?access_token={token}", headers=bearer(token))
    guarded.http.get("/health/live")
    assert "/tensors/absent" in guarded.log
    assert "0123456789" not in guarded.log


def test_https_with_a_read_only_store(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    flags = "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem", "--read-only"
    x = np.arange(2**20, dtype=np.float32)

    async def negate(url):
        async with opwire.AsyncClient(url, verify=trusting) as client:
            return await client.run(opwire.Neg(x))

    with Server(*flags, until="live", verify=trusting) as server, opwire.Client(server.url, verify=trusting) as client:
        np.testing.assert_array_equal(client.run(opwire.Neg(x)), -x)
        plain = opwire.Client(server.url.replace("https", "http"))
        with plain, pytest.raises(opwire.ConnectionFailed, match="use an https URL"):
            plain.ops()
        np.testing.assert_array_equal(asyncio.run(negate(server.url)), -x)
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE"):
            httpx.get(server.url)
        with pytest.raises(opwire.Forbidden, match="read_only"):
            client.put("x", x)
        assert not server.store.exists()
        idle = socket.create_connection(("127.0.0.1", server.port), timeout=20)
        with trusting.wrap_socket(idle, server_hostname="127.0.0.1") as idle:
            idle.sendall(b"GET /health/live HTTP/1.1\r\nconnection: close\r\n\r\n")
            assert idle.makefile("rb").read().endswith(b'{"status":"live"}')
            server.process.terminate()
            assert socket.socket.recv(idle, 1) == b""  # a server that stops does not wait for this end to say goodbye


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--token", "secret-a", "--read-token", "secret-a"], "are the same"),
        (["--token", "secret-é"], "one line of ASCII"),
        (["--tls-key", __file__], "needs --tls-cert"),
        (["--tls-cert", __file__], "not a PEM certificate"),
        (["--store", f"{__file__}/store"], "cannot open the store"),
    ],
)
def test_bad_settings_are_one_line(flags, message):
    command = [COMMAND, "serve", "--port", str(free_port()), *flags]
    run = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120)
    assert run.returncode == 1
    (line,) = io.StringIO(run.stderr)
    assert message in line
    assert "secret" not in line


@pytest.mark.parametrize(("host", "token", "warns"), [("192.0.2.1", None, 1), ("192.0.2.1", "t", 0), ("::1", None, 0)])
def test_listening_beyond_loopback_with_no_token_warns(host, token, warns, caplog):
    from opwire_app import launch

    launch._check_access(Settings(token=token), host)
    assert caplog.text.count("no token") == warns


def test_an_empty_token_variable_is_warned_of():
    with Server(until="live", OPWIRE_TOKEN="") as server:
        assert "OPWIRE_TOKEN is empty" in server.log


def test_https_to_a_plain_server_says_so(server):
    url = server.url.replace("http", "https")
    with opwire.Client(url) as client, pytest.raises(opwire.ConnectionFailed, match="use an http URL"):
        client.ops()
