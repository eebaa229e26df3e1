import asyncio
import ssl

import pytest
import trustme

import opwire


class _Blocking:
    """An `AsyncClient` or an `AsyncTable`, whose methods are called as those of its twin are."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        member = getattr(self._target, name)

        def call(*args, **options):
            result = self._runner.run(member(*args, **options))
            return _Blocking(result, self._runner) if isinstance(result, opwire.AsyncTable) else result

        return call if callable(member) else member


class _Awaited(_Blocking):
    def __init__(self, *args, **options):
        super().__init__(opwire.AsyncClient(*args, **options), asyncio.Runner())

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
