"""A request and a reply, in the same form whether our own pool or an httpx transport carries them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from opwire._bodies import Body


class Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    body: Body
    timeout: float | None  # of each wait for the other end

    def __repr__(self) -> str:
        return f"<{self.method} {self.target}>"  # the headers hold the token


class Reply(Protocol):
    """The body is read once, by `chunks` or by `read`. A failure to send or to read is an `httpx.RequestError`."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    def chunks(self) -> Iterator[bytes]: ...

    def read(self, check_time: Callable[[], None]) -> memoryview:
        """The whole body, in writable memory. `check_time` is called whenever some of it has come."""

    def close(self) -> None: ...


def collect(chunks: Iterable[bytes], check_time: Callable[[], None]) -> memoryview:
    body = bytearray()
    for chunk in chunks:
        check_time()
        body += chunk
    return memoryview(body)
