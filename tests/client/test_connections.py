"""How the clients use the network, against a server that does as each test says."""

import gc
import gzip
import re
import ssl
import tracemalloc
import weakref
import zlib

import numpy as np
import pytest

import opwire as ow
from opwire import _transport
from opwire._command_client import CommandClient
from tests.client.puppet import DROP, Puppet, answer, refusal, reply, result
from tests.support.servers import free_port

Y = np.arange(30_000.0)
BODY = result(Y)
OK, DELETED = answer(reply(BODY)), answer(b"HTTP/1.1 204 No Content\r\n\r\n")
NEG = ow.Neg([1])
ENDLESS = np.broadcast_to(np.uint8(0), 2**40)  # no test can wait for all of it to be sent
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n"


@pytest.fixture(params=["http", "https"])
def maybe_tls(request, tls):
    return tls if request.param == "https" else None


def chunked(body, size):
    parts = (body[start : start + size] for start in range(0, len(body), size))
    return CHUNKED + b"".join(b"%X;a=b\r\n%b\r\n" % (len(part), part) for part in parts) + b"0\r\nTrailer: 1\r\n\r\n"


@pytest.mark.parametrize(
    ("data", "close", "connections"),
    [
        pytest.param(reply(BODY), False, 1, id="sized"),
        pytest.param(chunked(BODY, 100_001), False, 1, id="large chunks"),
        pytest.param(chunked(BODY, 77), False, 1, id="small chunks"),
        pytest.param(b"HTTP/1.1 100 Continue\r\n\r\n" + reply(BODY), False, 1, id="interim"),
        pytest.param(reply(BODY, 200, b"Connection:  Close "), False, 3, id="close"),
        pytest.param(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + reply(BODY), False, 1, id="early hints"),
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\n" + BODY, True, 3, id="to the end"),
    ],
)
def test_every_framing_of_a_reply(maybe_tls, data, close, connections):
    with Puppet(answer(data, close=close), tls=maybe_tls) as puppet, ow.Client(puppet.url, verify=False) as client:
        results = [client.run(NEG) for _ in range(3)]
    assert all(np.array_equal(y, Y) and y.flags.writeable and y.flags.aligned for y in results)
    assert len(puppet.connections) == connections


def test_a_reply_too_many_is_not_taken_for_the_next(maybe_tls):
    steps = answer(reply(BODY) + reply(result(-Y[:1])))
    with Puppet(steps, tls=maybe_tls) as puppet, ow.Client(puppet.url, verify=False) as client:
        assert all(np.array_equal(client.run(NEG), Y) for _ in range(3))


@pytest.mark.parametrize(("coding", "compress"), [(b"gzip", gzip.compress), (b"deflate", zlib.compress)])
def test_a_compressed_reply_is_read(connect, coding, compress):
    header = b"Content-Encoding: " + coding
    steps = reply(compress(BODY), 200, header), reply(compress(b'{"error": "no", "code": "not_found"}'), 404, header)
    with Puppet(*map(answer, steps)) as puppet, connect(puppet.url) as client:
        y = client.run(NEG)
        with pytest.raises(ow.NotFound):
            client.get("a")
    assert (np.array_equal(y, Y), y.flags.writeable, y.flags.aligned) == (True, True, True)


def test_a_compressed_download_has_no_known_size():
    headers, saved = [b"Content-Encoding: gzip", b"Content-Type: application/octet-stream"], []
    with Puppet(answer(reply(gzip.compress(BODY), 200, *headers))) as puppet, CommandClient(puppet.url) as client:
        client.download("a", lambda chunks, size: saved.append((b"".join(chunks), size)))
    assert saved == [(BODY, None)]


def test_a_reply_too_large_for_memory_is_refused():
    with (
        Puppet(answer(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % 10**30)) as puppet,
        ow.Client(puppet.url) as client,
        pytest.raises(ow.TooLarge, match="does not fit"),
    ):
        client.run(NEG)


def test_a_reply_that_comes_a_byte_at_a_time():
    def dribble(handler):
        answer(b"")(handler)
        for byte in chunked(result(Y[:3]), 9):
            handler.wfile.write(bytes([byte]))

    with Puppet(dribble) as puppet, ow.Client(puppet.url) as client:
        assert client.run(NEG).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(reply(BODY)[:-1], id="cut in the body"),
        pytest.param(reply(BODY)[:20], id="cut in the head"),
        pytest.param(chunked(BODY, 999)[:-20], id="no last chunk"),
        pytest.param(CHUNKED + b"-1\r\n", id="bad chunk size"),
        pytest.param(CHUNKED + b"1\r\nab\r\n0\r\n\r\n", id="long chunk"),
        pytest.param(b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", id="bad length"),
        pytest.param(b"SSH-2.0\r\n\r\n", id="another protocol"),
        pytest.param(b"x" * 300_000, id="endless head"),
    ],
)
def test_a_broken_reply_is_no_answer(data):
    with (
        Puppet(answer(data, close=True)) as puppet,
        ow.Client(puppet.url) as client,
        pytest.raises(ow.ConnectionFailed, match="no answer"),
    ):
        client.run(NEG)


@pytest.mark.parametrize("then", ["stalls", "drains", "closes"])
def test_a_refusal_ends_an_upload(maybe_tls, then):
    def refuse(handler):
        handler.wfile.write(refusal(413, "too_large"))
        handler.close_connection = True
        if then == "stalls":
            handler.server.finished.wait()
        while then == "drains" and handler.rfile.read(2**20):
            pass

    with Puppet(refuse, OK, tls=maybe_tls) as puppet, ow.Client(puppet.url, verify=False) as client:
        with pytest.raises(ow.TooLarge):
            client.put("a", ENDLESS)
        assert np.array_equal(client.run(NEG), Y)
    assert len(puppet.connections) == 2


def test_an_interim_reply_does_not_end_an_upload():
    def encourage(handler):
        handler.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        OK(handler)

    with Puppet(encourage) as puppet, ow.Client(puppet.url) as client:
        assert np.array_equal(client.run(ow.Neg(x := np.arange(2**21))), Y)
    assert x.tobytes() in puppet.bodies[0]


def test_an_upload_that_stalls_times_out(connect):
    with (
        Puppet(lambda handler: handler.server.finished.wait()) as puppet,
        connect(puppet.url, timeout=0.3) as client,
        pytest.raises(ow.ConnectionFailed, match=r"none within 0\.3 s"),
    ):
        client.put("a", ENDLESS)


def test_a_write_does_not_use_a_connection_that_the_server_has_closed(connect, maybe_tls):
    steps = answer(reply(BODY), close=True), DELETED
    with Puppet(*steps, tls=maybe_tls) as puppet, connect(puppet.url, verify=False) as client:
        client.run(NEG)
        assert puppet.hung_up.wait(60)
        client.delete("a")
    assert len(puppet.connections) == 2


def test_nor_one_that_the_server_is_about_to_close(monkeypatch):
    monkeypatch.setattr(_transport, "IDLE_SECONDS", -1)
    with Puppet(DELETED) as puppet, ow.Client(puppet.url) as client:
        client.delete("a")
        client.delete("b")
    assert len(puppet.connections) == 2


def test_a_large_call_allocates_its_result_and_little_else(client):
    op = ow.MergeAddOp(np.ones(2**21), np.ones(2**21))
    tracemalloc.start()
    try:
        total = client.run(op)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (total == 2).all()
    assert peak < 1.05 * total.nbytes


def test_a_call_lets_go_of_its_inputs_at_once(connect):
    x = np.ones(2**16)
    alive = weakref.ref(x)
    with Puppet(OK) as puppet, connect(puppet.url) as client:
        gc.disable()
        try:
            client.run(ow.Neg(x))
            del x
            assert alive() is None
        finally:
            gc.enable()


def test_tls_trusts_whom_it_is_told_to(connect, tls, ca_file, monkeypatch):
    x = np.arange(2**20)
    with Puppet(OK, tls=tls) as puppet:
        for verify in (ca_file, str(ca_file), ssl.create_default_context(cafile=ca_file), False):
            with connect(puppet.url, verify=verify) as client:
                assert np.array_equal(client.run(ow.Neg(x)), Y)
        with connect(puppet.url) as client, pytest.raises(ow.ConnectionFailed, match=r"verify failed.*SSL_CERT_FILE"):
            client.run(NEG)
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
        with connect(puppet.url) as client:
            assert np.array_equal(client.run(NEG), Y)
    assert x.tobytes() in puppet.bodies[0]


def test_tls_checks_the_host_name(connect, authority, ca_file):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("other.test").configure_cert(context)
    with (
        Puppet(OK, tls=context) as puppet,
        connect(puppet.url, verify=ca_file) as client,
        pytest.raises(ow.ConnectionFailed, match="mismatch"),
    ):
        client.delete("a")
    assert not puppet.requests


def test_the_environment_names_a_proxy(connect, monkeypatch):
    with Puppet(OK) as proxy, Puppet(OK) as origin:
        monkeypatch.setenv("http_proxy", proxy.url)
        for exempt in ("", "other.test,127.0.0.1"):
            monkeypatch.setenv("no_proxy", exempt)
            with connect(origin.url) as client:
                assert np.array_equal(client.run(NEG), Y)
    assert [path for path, _ in proxy.requests + origin.requests] == [f"{origin.url}/exec", "/exec"]


def test_a_failure_at_a_proxy_names_it(connect, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    with Puppet(answer(reply(b"", 407))) as refusing, Puppet(DROP) as dropping, Puppet(OK) as origin:
        for proxy in (f"http://127.0.0.1:{free_port()}", refusing.url, dropping.url):
            monkeypatch.setenv("http_proxy", proxy.replace("//", "//user:secret@"))
            with connect(origin.url) as client, pytest.raises(ow.ConnectionFailed, match=f"proxy {proxy}") as caught:
                client.run(NEG)
            assert not re.search("secret|opwire serve`", str(caught.value))


@pytest.mark.parametrize("proxy", ["ftp://user:secret@127.0.0.1", "http://user:secret@127.0.0.1:port"])
def test_an_unusable_proxy_is_refused_at_once(connect, monkeypatch, proxy):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", proxy)
    with pytest.raises(ow.InvalidArgument, match="proxy") as caught:
        connect(f"127.0.0.1:{free_port()}")
    assert "secret" not in str(caught.value)


def test_a_url_may_have_a_path_and_a_password(connect, monkeypatch):
    monkeypatch.setenv("OPWIRE_TOKEN", "less-specific")
    with Puppet(DELETED) as puppet, connect(puppet.url.replace("//", "//a:b@") + "/under/") as client:
        client.delete("x")
    ((path, headers),) = puppet.requests
    assert (path, headers["authorization"]) == ("/under/tensors/x", "Basic YTpi")
    assert headers["host"] == puppet.url.removeprefix("http://")


def test_a_write_that_found_no_server_is_not_in_doubt(connect):
    with connect(f"127.0.0.1:{free_port()}", token="secret") as client, pytest.raises(ow.ConnectionFailed) as caught:
        client.delete("a")
    assert str(caught.value).endswith("is `opwire serve` running there?")
    assert "secret" not in f"{caught.value!r} {caught.value.__cause__!r} {client!r}"
