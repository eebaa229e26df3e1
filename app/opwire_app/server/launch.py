"""`opwire serve`: from flags to running workers."""

import gc
import os
import socket

import uvicorn
from pydantic import ValidationError
from pydantic_settings import CliSettingsSource, SettingsError
from starlette.types import ASGIApp

from opwire_app.server.protocol import Protocol
from opwire_app.settings import Settings
from opwire_ops.errors import InvalidArgument, show


def serve(flags: list[str]) -> None:
    settings = read_settings(flags)
    _check_address(settings.host, settings.port)
    os.environ.update(settings.as_environment())  # each worker builds its own app from there
    uvicorn.run(
        "opwire_app.server.launch:worker_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        access_log=False,
        http=Protocol,
        ws="none",
    )


def worker_app() -> ASGIApp:
    # Imports, compiles and long graphs make many objects and little garbage, so collect less often than Python would.
    gc.set_threshold(50_000)
    from opwire_app.server.app import create_app

    return create_app()


def _check_address(host: str, port: int) -> None:
    """uvicorn would find this out only after starting the app, and say so among its log lines."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, TypeError) as error:
        raise InvalidArgument(f"cannot listen on {show(host)}, port {port}: {error}") from None


def read_settings(flags: list[str]) -> Settings:
    try:
        source: CliSettingsSource[Settings] = CliSettingsSource(
            Settings,
            "opwire serve",
            flags,
            cli_kebab_case=True,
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
        raise InvalidArgument(f"{setting} is {show(first['input'])}: {first['msg']}") from None
