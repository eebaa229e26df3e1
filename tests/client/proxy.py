"""A proxy on loopback that loses replies."""

import http.client
from itertools import count

from tests.client.puppet import Puppet, reply

_HOP_HEADERS = ("connection", "content-length", "transfer-encoding")


def lossy_proxy(port, loses):
    """Passes each request to the server at `port`. It hangs up instead of replying if `loses(number)`, from 1 on."""
    numbers = count(1)

    def forward(handler):
        body = handler.rfile.read(int(handler.headers["content-length"]))
        upstream = http.client.HTTPConnection("127.0.0.1", port, timeout=120)  # a new one, which any worker may take
        try:
            upstream.request(handler.command, handler.path, body, dict(handler.headers))
            response = upstream.getresponse()
            content = response.read()
        finally:
            upstream.close()
        if loses(next(numbers)):
            handler.close_connection = True
        else:
            headers = [f"{key}: {value}".encode() for key, value in response.getheaders() if key not in _HOP_HEADERS]
            handler.wfile.write(reply(content, response.status, *headers))

    return Puppet(forward)
