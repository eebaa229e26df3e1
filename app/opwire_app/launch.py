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
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

import uvicorn
from pydantic import ValidationError
from pydantic_settings import CliSettingsSource, SettingsError
from uvicorn.config import STARTUP_FAILURE

from opwire_app.protocol import Protocol
from opwire_app.settings import Settings
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.store.store import Store

if TYPE_CHECKING:
    from fastapi import FastAPI

    from opwire_app.service.service import Service

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "loggers": {name: {"handlers": ["stderr"], "level": "INFO"} for name in ("opwire", "uvicorn")},
}

_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # the variable that names a folder for all the workers
_FAILED = "failed"  # a file in it, since uvicorn exits 0 when one of several workers has failed to start

_log = logging.getLogger("opwire")


def serve(flags: list[str]) -> None:
    """Serves with these command-line flags until it is told to stop."""
    logging.config.dictConfig(_LOGGING)
    settings = read_settings(flags)
    _check_access(settings)
    settings = _check_store(settings)
    os.environ.update(settings.as_environment())  # each worker builds its own app from there
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn drains first, and then raises the signal again
    with tempfile.TemporaryDirectory(prefix="opwire-") if settings.workers > 1 else nullcontext() as shared:
        if shared:
            os.environ[_SHARED_FOLDER] = shared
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
            ws="none",
            timeout_lame_duck=1,
            timeout_graceful_shutdown=math.ceil(3 * settings.timeout),
            timeout_worker_healthcheck=max(30, math.ceil(settings.timeout)),
        )
        if shared and Path(shared, _FAILED).exists():
            sys.exit(STARTUP_FAILURE)


def worker_app() -> "FastAPI":
    """The app of one worker, in a process that is tuned for it. uvicorn calls this."""
    # Imports, compiles and long graphs make many objects and little garbage, so collect less often than Python would.
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.001)  # the event loop waits this long for the GIL, after each of its system calls
    threading.Thread(target=_stop_with_launcher, name="opwire-orphan", daemon=True).start()
    from opwire_app.main import create_app  # not at the top, since a launcher of several workers needs none of it

    app = create_app()
    app.state.service.warmed_up.add_done_callback(_after_warm_up)
    for stop in (signal.SIGINT, signal.SIGTERM):
        _turn_unready_on(stop, app.state.service)
    return app


def _after_warm_up(warm_up: Future[None]) -> None:
    if warm_up.exception():
        if shared := os.environ.get(_SHARED_FOLDER):
            Path(shared, _FAILED).touch()
        os._exit(STARTUP_FAILURE)  # for which uvicorn starts no replacement. The store needs no shutdown.
    gc.freeze()  # Numba's many objects would otherwise be walked by every full collection


def _turn_unready_on(stop: signal.Signals, service: "Service") -> None:
    """uvicorn serves for a moment after a signal to stop, so that a load balancer can see the 503."""
    uvicorns_handler = signal.getsignal(stop)
    assert callable(uvicorns_handler)

    def handle(number: int, frame: FrameType | None) -> None:
        service.is_stopping = True
        uvicorns_handler(number, frame)

    signal.signal(stop, handle)


def _stop_with_launcher() -> None:
    """Stops this worker when its launcher dies, which would otherwise leave the port taken."""
    if launcher := multiprocessing.parent_process():
        launcher.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _check_access(settings: Settings) -> None:
    """Checks the address, the tokens and the certificate now, so that a mistake is one line and not a log's end."""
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
    """The settings, made read-only if the default store cannot be created."""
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
    """The settings from these flags and the environment. Raises `InvalidArgument` for the first bad one."""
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
