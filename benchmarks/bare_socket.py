"""The least that a round trip can cost: another process takes two arrays' bytes over TCP and returns one's.

Nothing is parsed, computed or allocated. The reply is the second array, so that it can be checked.
"""

import multiprocessing
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def bare_socket(a: np.ndarray, b: np.ndarray) -> Iterator[Callable[[], np.ndarray]]:
    request, reply = a.tobytes() + b.tobytes(), np.empty_like(b)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        peer = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener.getsockname(), b.nbytes))
        peer.start()
        connection, _ = listener.accept()

    def round_trip() -> np.ndarray:
        connection.sendall(request)
        connection.recv_into(reply, reply.nbytes, socket.MSG_WAITALL)
        return reply

    with connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield round_trip
    peer.join()


def _serve(address: tuple[str, int], size: int) -> None:
    request = memoryview(bytearray(2 * size))
    with socket.create_connection(address) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while connection.recv_into(request, len(request), socket.MSG_WAITALL):
            connection.sendall(request[size:])
