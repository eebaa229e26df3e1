"""An HTTP server on loopback that does with each request what a test tells it to."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgpack


def reply(body=b"", status=200, *headers):
    return b"\r\n".join([b"HTTP/1.1 %d -" % status, b"Content-Length: %d" % len(body), *headers, b"", body])


def refusal(status, code):
    return reply(b'{"error": "no", "code": "%b"}' % code.encode(), status)


def result(array):
    """The body of the reply to a graph whose output, `y`, is this array."""
    tensor = {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()}
    return msgpack.packb({"outputs": [tensor], "dtypes": [array.dtype.name], "shapes": [array.shape], "names": ["y"]})


def answer(data, *, close=False):
    """A step that reads the whole request, and then sends `data`."""

    def step(handler):
        handler.server.bodies.append(handler.rfile.read(int(handler.headers["content-length"])))
        handler.wfile.write(data)
        handler.close_connection = close

    return step


DROP = answer(b"", close=True)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        steps = self.server.steps
        (steps.pop(0) if len(steps) > 1 else steps[0])(self)

    do_POST = do_PUT = do_DELETE = do_GET


class Puppet(ThreadingHTTPServer):
    """Each step takes one request's handler. The last is repeated."""

    def __init__(self, *steps, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.steps, self.requests, self.bodies, self.connections = list(steps), [], [], []
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.finished, self.hung_up = threading.Event(), threading.Event()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.finished.set()
        self.shutdown()
        self.server_close()

    def process_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connections.append(request)
        super().process_request(request, address)

    def finish_request(self, request, address):
        with contextlib.suppress(OSError):  # a client that leaves is what many tests are about
            super().finish_request(request, address)

    def shutdown_request(self, request):
        super().shutdown_request(request)
        self.hung_up.set()
