"""A client's settings: where its server is, how to reach it, and how long a call may take."""

import base64
import math
import os
import ssl
import urllib.request
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import httpx

from opwire_ops.core.errors import InvalidArgument, show

Verify: TypeAlias = bool | str | os.PathLike[str] | ssl.SSLContext

_DEFAULT_URL = "http://127.0.0.1:8000"


class Endpoint:
    """A client's checked arguments, with defaults from the environment, and what its server has shown of itself."""

    honours_keys = False  # whether the server applies a write once, however often it comes under one key

    def __init__(
        self, url: str | None, token: str | None, timeout: float | None, verify: Verify, transport: Any
    ) -> None:
        given = _parse(url or os.environ.get("OPWIRE_URL") or _DEFAULT_URL)
        if token is None:
            token = "" if given.userinfo else os.environ.get("OPWIRE_TOKEN", "")
        if not (timeout is None or (isinstance(timeout, int | float) and timeout > 0)):
            raise InvalidArgument(f"timeout is {show(timeout)}, expected a positive number of seconds or None")
        self._arguments = str(given), token, timeout, verify, transport
        self.url = given.copy_with(userinfo=b"", query=None, fragment=None)
        self.timeout = math.inf if timeout is None else timeout
        self.tls = _tls_context(verify) if self.url.scheme == "https" else None
        self.headers = {"host": self.url.netloc.decode(), **_authorization(given, token)}
        self.transport, self.proxy = transport, None if transport else _environment_proxy(self.url)
        self.name = f"{self.url} through the proxy {self.proxy.url}" if self.proxy else str(self.url)
        self.url_of = lru_cache(lambda path: httpx.URL(str(self.url).rstrip("/") + path))  # httpx parses URLs slowly

    def __reduce__(self) -> tuple[Any, ...]:
        # A TLS context cannot be pickled, so it is made anew.
        return Endpoint, self._arguments, {"honours_keys": self.honours_keys}

    def __deepcopy__(self, _: object) -> "Endpoint":
        return self


def _environment_proxy(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or any(map(urllib.request.proxy_bypass, (url.host, url.netloc.decode()))):
        return None
    try:
        parsed = httpx.Proxy(_with_scheme(proxy))  # which moves a password out of its `url`
        httpx.HTTPTransport(verify=False, proxy=parsed)  # a SOCKS proxy needs a package that may be missing
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise InvalidArgument(f"cannot use the proxy that the environment names: {error}") from None
    return parsed


def _with_scheme(url: str) -> str:
    return url if "://" in url else f"http://{url}"


def _parse(text: str) -> httpx.URL:
    shown = show(text.rpartition("@")[2])  # never a password
    try:
        url = httpx.URL(_with_scheme(text.strip()))
    except httpx.InvalidURL:
        raise InvalidArgument(f"{shown} is not a URL such as {_DEFAULT_URL}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidArgument(f"{shown} is not an http or https URL such as {_DEFAULT_URL}")
    if not 0 <= (url.port or 0) <= 65535:
        raise InvalidArgument(f"port {url.port} is out of range, expected at most 65535")
    return url


def _authorization(url: httpx.URL, token: str) -> dict[str, str]:
    if not (isinstance(token, str) and token.isascii() and token.strip().isprintable()):
        raise InvalidArgument("a token is one line of ASCII text")
    if url.userinfo and token.strip():
        raise InvalidArgument("give a token or a user in the URL, not both: each needs the Authorization header")
    if url.userinfo:  # for a proxy in front of the server
        return {"authorization": "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()}
    return {"authorization": f"Bearer {token.strip()}"} if token.strip() else {}


def _tls_context(verify: Verify) -> ssl.SSLContext:
    if not isinstance(verify, bool | str | os.PathLike | ssl.SSLContext):
        raise InvalidArgument(f"verify is {show(verify)}, expected a CA file's path, an SSLContext or a bool")
    try:
        if isinstance(verify, bool | ssl.SSLContext):
            return httpx.create_ssl_context(verify)
        return ssl.create_default_context(cafile=Path(verify))
    except OSError as error:
        source = "$SSL_CERT_FILE" if verify is True else show(str(verify))
        raise InvalidArgument(f"cannot read CA certificates from {source}: {error.strerror or error}") from None
