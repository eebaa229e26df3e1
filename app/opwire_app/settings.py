"""The server's settings. Each is a flag of `opwire serve` and an OPWIRE_ variable; the flag wins."""

import logging
import re
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, FilePath, NonNegativeInt, PositiveInt, SecretStr
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from opwire_ops.core.errors import show
from opwire_ops.core.machine import usable_cpus
from opwire_ops.core.memory import default_limit


def _one_line(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()  # a secret that was read from a file ends in a line break
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("a token is one line of ASCII text")
    return SecretStr(text)


def _unless_a_service_link(port: object) -> object:
    if isinstance(port, str) and port.startswith(("tcp://", "udp://", "sctp://")):
        logging.getLogger("opwire").warning("OPWIRE_PORT is ignored: Kubernetes has set it to %s.", show(port))
        raise PydanticUseDefault
    return port


def _split_names(names: object) -> object:
    """A variable has them with commas between, and the flag gives them as a JSON list."""
    return re.findall(r'[^\s,"\[\]]+', names) if isinstance(names, str) else names


Names = Annotated[list[str], NoDecode, BeforeValidator(_split_names)]
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_unless_a_service_link)]
Size = Annotated[ByteSize, Field(gt=0)]
Token = Annotated[SecretStr, AfterValidator(_one_line)]


class Settings(BaseSettings):
    """Serve the ops over HTTP.

    Each flag is also a variable: --max-queue is OPWIRE_MAX_QUEUE. A size may have a unit, as in 64MiB.
    """

    model_config = SettingsConfigDict(env_prefix="OPWIRE_", env_ignore_empty=True, use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Port = 8000
    """The port to listen on."""
    workers: PositiveInt = 1
    """Server processes."""
    threads: PositiveInt | None = None
    """Threads for one kernel. Their number never changes a result."""
    store: Path = platformdirs.user_data_path("opwire") / "store"
    """The folder of stored tensors, saved graphs and embedding tables."""
    read_only: bool = False
    """Refuse every write, and change nothing in the store's folder."""
    token: Token | None = None
    """The bearer token that may read and write. With either token set, only health and the API docs are open."""
    read_token: Token | None = None
    """The bearer token that may do all but write."""
    tls_cert: FilePath | None = None
    """A PEM certificate chain, to serve HTTPS."""
    tls_key: FilePath | None = None
    """Its private key, unless that is in the same file."""
    max_request_bytes: Size = ByteSize(2**30)
    """The largest body, but for a streamed .npy file or backup."""
    max_json_bytes: Size = ByteSize(64 * 2**20)
    """The largest JSON body, and the most of a msgpack body outside its bin values."""
    max_memory_bytes: Size = ByteSize(default_limit())
    """Bodies, intermediates and outputs in flight, divided among the workers."""
    max_store_bytes: Size = ByteSize(64 * 2**30)
    """The files of all that is stored."""
    max_queue: NonNegativeInt = 1024
    """Requests that may wait in each queue of each worker."""
    timeout: Annotated[float, Field(gt=0, le=10**9)] = 60.0
    """Seconds for each of: receiving a body, running it (the wait included), and sending its reply."""
    access_log: bool = False
    """Log every request, and not only those that fail or bring an X-Request-Id."""
    plugins: Names = []
    """Modules that define ops of your own. `--plugin` may be repeated, and the variable has commas between them."""

    @property
    def kernel_threads(self) -> int:
        """The threads for one kernel in each worker."""
        return self.threads or max(1, usable_cpus() // self.workers)

    def as_environment(self) -> dict[str, str]:
        """The variables from which a worker reads these same settings."""
        values = self.model_dump(exclude_none=True) | {"plugins": ",".join(self.plugins)}
        return {
            f"OPWIRE_{name.upper()}": value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in values.items()
        }
