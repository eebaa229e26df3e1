"""The server's settings. Each is a flag of `opwire serve` and an OPWIRE_ variable; the flag wins."""

from typing import Annotated

from pydantic import ByteSize, Field, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from opwire_ops.machine import usable_cpus
from opwire_ops.memory import default_limit

Size = Annotated[ByteSize, Field(gt=0)]


class Settings(BaseSettings):
    """Serve the ops over HTTP.

    Each flag is also a variable: --max-queue is OPWIRE_MAX_QUEUE. A size may have a unit, as in 64MiB.
    """

    model_config = SettingsConfigDict(env_prefix="OPWIRE_", env_ignore_empty=True, use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on."""
    workers: PositiveInt = 1
    """Server processes."""
    threads: PositiveInt | None = None
    """Threads for one kernel; if unset, the usable CPUs divided among the workers."""
    max_request_bytes: Size = ByteSize(2**30)
    """The largest body."""
    max_json_bytes: Size = ByteSize(64 * 2**20)
    """The largest JSON body, and the most of a msgpack body outside its bin values."""
    max_memory_bytes: Size = ByteSize(default_limit())
    """Bodies, intermediates and outputs in flight, divided among the workers; half of the usable memory."""
    max_queue: NonNegativeInt = 1024
    """Requests that may wait for a thread, in each worker."""
    timeout: PositiveFloat = 60.0
    """Seconds for each of: receiving a body, running it (the wait included), and sending its reply."""

    @property
    def kernel_threads(self) -> int:
        return self.threads or max(1, usable_cpus() // self.workers)

    def as_environment(self) -> dict[str, str]:
        return {f"OPWIRE_{name.upper()}": str(value) for name, value in self.model_dump(exclude_none=True).items()}
