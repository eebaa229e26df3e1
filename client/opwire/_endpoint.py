"""A client's settings: where its server is, how to reach it, and how long a call may take."""

import base64
import math
import os
import ssl
import urllib.request
from pathlib import Path
from typing import TypeAlias

import httpx

from opwire_ops.core.errors import InvalidArgument, show

Verify: TypeAlias = bool | str | os.PathLike[str] | ssl.SSLContext

_DEFAULT_URL = "http://127.0.0.1:8000"


class Endpoint:
    def __init__(self, url: str | None, token: str | None, timeout: float | None, verify: Verify) -> None:
        given = _parse(url or os.environ.get("OPWIRE_URL") or _DEFAULT_URL)
        self.base = base = given.copy_with(userinfo=b"", query=None, fragment=None)
        self.name = str(base)
        if not (timeout is None or (isinstance(timeout, int | float) and timeout > 0)):
            raise InvalidArgument(f"timeout is {show(timeout)}, expected a positive number of seconds or None")
        self.timeout = math.inf if timeout is None else timeout
        self.tls = _tls_context(verify) if base.scheme == "https" else None
        self.prefix = base.raw_path.decode().rstrip("/")
        self.headers = {"host": base.netloc.decode()}
        if credentials := _credentials(given, token):
            self.headers["authorization"] = credentials

    def proxy(self) -> str | None:
        """The proxy that the environment names for this server."""
        proxies = urllib.request.getproxies()
        proxy = proxies.get(self.base.scheme) or proxies.get("all")
        if not proxy or any(map(urllib.request.proxy_bypass, (self.base.host, self.base.netloc.decode()))):
            return None
        return _with_scheme(proxy)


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


def _credentials(url: httpx.URL, token: str | None) -> str | None:
    if url.userinfo:  # for a proxy in front of the server
        return "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    token = os.environ.get("OPWIRE_TOKEN", "") if token is None else token
    if not (isinstance(token, str) and token.isascii() and token.strip().isprintable()):
        raise InvalidArgument("a token is one line of ASCII text")
    return f"Bearer {token.strip()}" if token.strip() else None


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
