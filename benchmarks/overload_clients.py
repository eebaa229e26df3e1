"""The clients of the overload soak. Most are honest, some misbehave, and every answer that they get is judged."""

import asyncio
import json
import socket
import time
from collections import Counter
from contextlib import suppress
from random import Random
from typing import NamedTuple

import numpy as np

from benchmarks.overload_mix import UPDATE, UPDATED_ROWS, Kind, stored_tables
from opwire import Client
from tests.support.servers import JSON, Server

RIGHT, LEFT = "right", "left"
# Of a hundred requests, whatever their kind.
MANNERS = {
    "honest": 92,
    "leaves mid-upload": 1,
    "leaves while queued": 1,
    "leaves mid-reply": 1,
    "stalls": 1,
    "truncated body": 2,
    "wrong media type": 1,
    "wrong route": 1,
}
_REFUSALS = {
    "stalls": "504 deadline_exceeded",
    "truncated body": "400 malformed",
    "wrong media type": "415 unsupported_media_type",
    "wrong route": "422 invalid_argument",
}
_BUSY = ("503 overloaded", "504 deadline_exceeded")
_PATIENCE = 200  # seconds: more than the server's three timeouts, so this is a hang
_MOST_OPEN = 8000
_STILL_OPEN = 2  # seconds for which an idle connection is used again; the server closes it after 5


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytearray


class Clients:
    """`outcomes` counts by kind, manner and outcome. `wrong` has each outcome that the contract does not allow."""

    def __init__(self, server: Server, kinds: list[Kind], seed: int, reuse: bool = True) -> None:
        self._server, self._kinds, self._random = server, kinds, Random(seed)
        self._idle: list[tuple[socket.socket, float]] = []
        self._reuse = reuse  # connections
        self._applied = self._unanswered = 0  # updates
        self.outcomes: Counter[tuple[str, str, str]] = Counter()
        self.wrong: Counter[str] = Counter()
        with Client(server.url) as client:
            for name, table in stored_tables().items():
                client.put(name, table)

    async def capacity(self, requests: int, clients: int) -> float:
        """Right answers a second, to clients that each wait for theirs. The mix is exact for whole thousands."""
        deck = [kind for kind in self._kinds for _ in range(kind.share * requests // 1000)]
        self._random.shuffle(deck)

        async def work() -> None:
            while deck:
                kind = deck.pop()
                while await self.request(kind, "honest") in _BUSY:
                    await asyncio.sleep(0.05)

        start = time.monotonic()
        await asyncio.gather(*(work() for _ in range(clients)))
        return requests / (time.monotonic() - start)

    async def offer(self, requests: int, rate: float) -> float:
        """Sends them at random moments, whatever became of the earlier ones. Returns the rate that it kept up."""
        random, shares, room = self._random, [kind.share for kind in self._kinds], asyncio.Semaphore(_MOST_OPEN)
        start = due = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for _ in range(requests):
                due += random.expovariate(rate)
                if (early := due - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                await room.acquire()
                (kind,), (manner,) = (
                    random.choices(self._kinds, shares),
                    random.choices([*MANNERS], [*MANNERS.values()]),
                )
                group.create_task(self.request(kind, manner)).add_done_callback(lambda _: room.release())
            return requests / (time.monotonic() - start)

    async def request(self, kind: Kind, manner: str) -> str:
        connection = self._connection()
        try:
            async with asyncio.timeout(_PATIENCE):
                reply = await self._exchange(connection, kind, manner)
            outcome = LEFT if reply is None else _outcome(kind, reply)
        except OSError as error:
            outcome = f"no answer: {error!r}"
        if self._reuse and manner == "honest" and outcome in (RIGHT, *_BUSY):
            self._idle.append((connection, time.monotonic()))
        else:
            connection.close()
        if outcome not in (*_BUSY, _REFUSALS.get(manner, RIGHT if manner == "honest" else LEFT)):
            self.wrong[f"{kind.name}, {manner}: {outcome}"] += 1
        if kind.name == UPDATE:
            self._applied += outcome == RIGHT
            self._unanswered += manner in ("leaves while queued", "leaves mid-reply")
        self.outcomes[kind.name, manner, outcome] += 1
        return outcome

    def finish(self) -> None:
        """Each acknowledged update must be in the table, whole, and no refused one."""
        while self._idle:
            self._idle.pop()[0].close()
        with Client(self._server.url) as client:
            counts = client.get("counts")
        made, expected = counts[UPDATED_ROWS[0], 0], np.zeros_like(counts)
        expected[UPDATED_ROWS] = made
        if not (np.array_equal(counts, expected) and 0 <= made - self._applied <= self._unanswered):
            self.wrong[f"{made} updates are stored, of {self._applied} acknowledged and {self._unanswered} left"] += 1

    def _connection(self) -> socket.socket:
        while self._idle:
            connection, since = self._idle.pop()
            if time.monotonic() - since < _STILL_OPEN:
                return connection
            connection.close()
        connection = socket.socket()
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.connect_ex(("127.0.0.1", self._server.port))  # the first send waits for it
        return connection

    async def _exchange(self, connection: socket.socket, kind: Kind, manner: str) -> Reply | None:
        """Like the simplest clients, it sends all of a body before it looks for a refusal."""
        loop, body = asyncio.get_running_loop(), memoryview(kind.body)
        cut = body[: self._random.randrange(1, len(body))]
        length = len(cut if manner == "truncated body" else body)
        sent = cut if manner in ("truncated body", "leaves mid-upload", "stalls") else body
        media = "text/plain" if manner == "wrong media type" else kind.media
        path = "/ops/range" if manner == "wrong route" else kind.path
        head = f"POST {path} HTTP/1.1\r\nHost: soak\r\nContent-Type: {media}\r\nContent-Length: {length}\r\n\r\n"
        for piece in [head.encode() + sent] if len(sent) < 2**16 else [head.encode(), sent]:
            await loop.sock_sendall(connection, piece)
        if manner == "leaves while queued":
            await asyncio.sleep(0.01)
        elif manner == "leaves mid-reply":
            await loop.sock_recv(connection, 100)
        return None if manner.startswith("leaves") else await _read_reply(connection)


async def _read_reply(connection: socket.socket) -> Reply:
    loop, start = asyncio.get_running_loop(), b""
    while b"\r\n\r\n" not in start:
        if not (more := await loop.sock_recv(connection, 2**14)):
            raise ConnectionError("closed before the reply")
        start += more
    head, _, first = start.partition(b"\r\n\r\n")
    status, *lines = head.decode().split("\r\n")
    headers = dict(line.split(": ", 1) for line in lines)
    body, filled = bytearray(int(headers["content-length"])), len(first)
    body[:filled] = first
    while filled < len(body):
        if not (count := await loop.sock_recv_into(connection, memoryview(body)[filled:])):
            raise ConnectionError("closed within the reply")
        filled += count
    return Reply(int(status.split()[1]), headers, body)


def _outcome(kind: Kind, reply: Reply) -> str:
    if reply.status == 200:
        return RIGHT if kind.is_right(reply.body) else "a wrong result"
    with suppress(ValueError):
        in_form = reply.headers["content-type"] == JSON and set(error := json.loads(reply.body)) == {"error", "code"}
        if in_form and (reply.status != 503 or "retry-after" in reply.headers):
            return f"{reply.status} {error['code']}"
    return f"{reply.status}, not in the contract's form"
