"""`opwire serve`: from flags to running workers."""

import gc
import ipaddress
import logging.config
import math
import multiprocessing
import os
import signal
import socket
import ssl
import sys
import tempfile
import threading
from contextlib import ExitStack
from functools import partial

import uvicorn
from pydantic import ValidationError
from pydantic_settings import CliSettingsSource, SettingsError
from starlette.types import ASGIApp

from opwire_app.api.protocol import Protocol
from opwire_app.settings import Settings
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.store.store import Store

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "loggers": {name: {"handlers": ["stderr"], "level": "INFO"} for name in ("opwire", "uvicorn")},
}

_log = logging.getLogger("opwire")


def serve(flags: list[str]) -> None:
    settings = read_settings(flags)
    logging.config.dictConfig(_LOGGING)
    _check_access(settings)
    settings = _check_store(settings)
    os.environ.update(settings.as_environment())  # each worker builds its own app from there
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn drains first, and then raises the signal again
    with ExitStack() as stack:
        if settings.workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="opwire-"))
        uvicorn.run(
            "opwire_app.launch:worker_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            log_config=_LOGGING,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http=partial(Protocol, timeout=settings.timeout),  # type: ignore[arg-type]
            loop="opwire_app.api.loop:Loop",
            ws="none",
            timeout_lame_duck=1,
            timeout_graceful_shutdown=math.ceil(3 * settings.timeout),
            timeout_worker_healthcheck=max(30, math.ceil(settings.timeout)),
        )


def worker_app() -> ASGIApp:
    # Imports, compiles and long graphs make many objects and little garbage, so collect less often than Python would.
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.001)  # the event loop waits this long for the GIL, after each of its system calls
    threading.Thread(target=_stop_with_launcher, name="opwire-orphan", daemon=True).start()
    from opwire_app.main import create_app

    return create_app()


def _stop_with_launcher() -> None:
    """Or the workers of a launcher that was killed would keep its port."""
    if launcher := multiprocessing.parent_process():
        launcher.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _check_access(settings: Settings) -> None:
    """uvicorn would find a bad address or certificate only after starting the app, and say so among its log lines."""
    host, port = settings.host, settings.port
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
            is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    except (OSError, TypeError) as error:
        raise InvalidArgument(f"cannot listen on {show(host)}, port {port}: {error}") from None
    if settings.token and settings.token == settings.read_token:
        raise InvalidArgument("--token and --read-token are the same, so every reader could write")
    if settings.tls_key and not settings.tls_cert:
        raise InvalidArgument("--tls-key needs --tls-cert")
    try:
        if settings.tls_cert:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise InvalidArgument(
            f"--tls-cert and --tls-key are not a PEM certificate and its unencrypted key: {error}"
        ) from None
    for name in ("OPWIRE_TOKEN", "OPWIRE_READ_TOKEN"):
        if os.environ.get(name) == "":  # as a misspelt shell variable leaves it
            _log.warning("%s is empty, which counts as not set.", name)
    if not (is_local or settings.token or settings.read_token):
        _log.warning("Listening on %s with no token: whoever can reach it may use it. Set OPWIRE_TOKEN.", host)


def _check_store(settings: Settings) -> Settings:
    if settings.read_only and not settings.store.expanduser().is_dir():
        _log.warning("The store %s does not exist yet, so it is served as empty.", settings.store)
    try:
        Store(settings.store, read_only=settings.read_only).close()
    except InvalidArgument as error:
        if "store" in settings.model_fields_set:
            raise
        _log.warning("Serving read-only: %s. Name another folder with --store.", error)
        return settings.model_copy(update={"read_only": True})
    _log.info("The store is %s.", settings.store)
    return settings


def read_settings(flags: list[str]) -> Settings:
    try:
        source: CliSettingsSource[Settings] = CliSettingsSource(
            Settings,
            "opwire serve",
            flags,
            cli_kebab_case=True,
            cli_implicit_flags=True,
            cli_hide_none_type=True,
            cli_exit_on_error=False,
        )
        return Settings(**source())
    except SettingsError as error:
        raise InvalidArgument(f"{str(error).removeprefix('error parsing CLI: ')}; see opwire serve --help") from None
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        setting = f"--{name.replace('_', '-')} (OPWIRE_{name.upper()})"
        value = "not valid" if name.endswith("token") else show(first["input"])
        raise InvalidArgument(f"{setting} is {value}: {first['msg']}") from None
