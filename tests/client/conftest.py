import asyncio
import ssl

import pytest
import trustme

import opwire


class _Awaited:
    """An `AsyncClient` whose methods are called as those of a `Client` are."""

    def __init__(self, *args, **options):
        self._client, self._runner = opwire.AsyncClient(*args, **options), asyncio.Runner()

    def __getattr__(self, name):
        return lambda *args, **options: self._runner.run(getattr(self._client, name)(*args, **options))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.aclose()
        self._runner.close()


@pytest.fixture(params=[opwire.Client, _Awaited], ids=["sync", "async"])
def connect(request):
    """Each of the two clients."""
    return request.param


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(path := tmp_path / "ca.pem")
    return path
