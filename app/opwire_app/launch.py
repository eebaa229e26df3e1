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
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import uvicorn
from pydantic import ValidationError
from pydantic_settings import CliSettingsSource, SettingsError
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from opwire_app.protocol import Protocol
from opwire_app.settings import Settings
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.graph.plugins import load_plugins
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

# uvloop accepts one connection for each listening socket in a turn, and a busy server's turns are long. With only one,
# new connections and health probes would wait in the kernel for seconds. benchmarks/overload.py sets the number.
_LISTENERS = 64
_SHARED_LISTENERS = 4  # with more, the first of several workers to wake takes a whole burst of connections

_log = logging.getLogger("opwire")


def serve(flags: list[str]) -> None:
    """Serves with these command-line flags until it is told to stop."""
    logging.config.dictConfig(_LOGGING)
    settings = read_settings(flags)
    if settings.plugins:
        sys.path.append(str(Path.cwd()))  # where a plugin that is not installed would be
    load_plugins(settings.plugins)  # each worker does so too, but here a failure is one line
    listener = listen(settings.host, settings.port)
    _check_access(settings, listener.getsockname()[0])
    settings = _check_store(settings)
    os.environ.update(settings.as_environment())  # each worker builds its own app from there
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn drains first, and then raises the signal again
    config = uvicorn_config("opwire_app.launch:worker_app", settings, factory=True, log_config=_LOGGING)
    address = f"[{settings.host}]" if ":" in settings.host else settings.host
    _log.info("Serving on %s://%s:%d.", "https" if config.is_ssl else "http", address, listener.getsockname()[1])
    count = _LISTENERS if settings.workers == 1 else _SHARED_LISTENERS
    _run(config, [listener, *(listener.dup() for _ in range(count - 1))])


def uvicorn_config(app: "FastAPI | str", settings: Settings, **more: Any) -> uvicorn.Config:
    """uvicorn's options for an app with these settings, but for its address."""
    return uvicorn.Config(
        app,
        workers=settings.workers,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        http=partial(Protocol, timeout=settings.timeout),  # type: ignore[arg-type]
        ws="none",
        timeout_lame_duck=1,
        timeout_graceful_shutdown=math.ceil(3 * settings.timeout),
        timeout_worker_healthcheck=max(30, math.ceil(settings.timeout)),
        **more,
    )


def _run(config: uvicorn.Config, sockets: list[socket.socket]) -> None:
    if config.workers == 1:
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run(sockets)
        return
    with tempfile.TemporaryDirectory(prefix="opwire-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        (supervisor := _Supervisor(config, sockets)).run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        sys.exit(STARTUP_FAILURE)


class _Supervisor(Multiprocess):
    """uvicorn's supervisor, which would wait out its whole health check for a worker that dies during a ping."""

    def keep_subprocess_alive(self) -> None:
        for worker in self.processes:
            worker.child_conn.close()  # our copy of the worker's end, so that its death closes the pipe
        super().keep_subprocess_alive()


def worker_app() -> "FastAPI":
    """The app of one worker, in a process that is tuned for it. uvicorn calls this."""
    tune_the_interpreter()
    threading.Thread(target=_stop_with_launcher, name="opwire-orphan", daemon=True).start()
    from opwire_app.main import create_app  # not at the top, since a launcher of several workers needs none of it

    app = create_app()
    app.state.service.warmed_up.add_done_callback(_after_warm_up)
    for stop in (signal.SIGINT, signal.SIGTERM):
        _turn_unready_on(stop, app.state.service)
    return app


def tune_the_interpreter() -> None:
    """For a process that does nothing but serve."""
    # Imports, compiles and long graphs make many objects and little garbage, so collect less often than Python would.
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.001)  # the event loop waits this long for the GIL, after each of its system calls


def _after_warm_up(warm_up: Future[None]) -> None:
    if warm_up.exception():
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


def listen(host: str, port: int, *, shared: bool = False) -> socket.socket:
    """A listening socket. Other processes may listen on the port too, if it is `shared`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, reuse_port=shared)
    except (OSError, TypeError) as error:
        raise InvalidArgument(f"cannot listen on {show(host)}, port {port}: {error}") from None


def _check_access(settings: Settings, address: str) -> None:
    """Checks the tokens and the certificate now, so that a mistake is one line and not the end of a log."""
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
    if not (ipaddress.ip_address(address).is_loopback or settings.token or settings.read_token):
        _log.warning("Listening on %s with no token: whoever can reach it may use it. Set OPWIRE_TOKEN.", address)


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
            cli_shortcuts={"plugins": "plugin"},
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
