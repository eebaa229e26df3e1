"""A real server process on loopback."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import msgpack
import numpy as np

from opwire_ops import dtypes

COMMAND = str(Path(sys.executable).with_name("opwire"))
JSON, MSGPACK = "application/json", "application/msgpack"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(**more):
    return {name: value for name, value in os.environ.items() if not name.startswith("OPWIRE_")} | more


def packed(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}


def unpacked(tensor):
    dtype, data = dtypes.NUMPY[tensor["dtype"]], tensor["data"]
    if isinstance(data, bytes):
        return np.frombuffer(data, dtype).reshape(tensor["shape"])
    return np.array([float(x) if isinstance(x, str) else x for x in data], dtype).reshape(tensor["shape"])


def refusal(response):
    """The status and code of an error, which must have the contract's form."""
    assert response.headers["content-type"] == JSON
    body = response.json()
    assert set(body) == {"error", "code"}
    assert "\n" not in body["error"]
    assert len(body["error"]) < 600
    return response.status_code, body["code"]


class Server:
    def __init__(self, *flags, until="ready", **variables):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120)
        self._start = [COMMAND, "serve", "--port", str(self.port), *flags], environment(**variables)
        self._until = until

    def __enter__(self):
        self._log = tempfile.TemporaryFile()
        command, variables = self._start
        self.process = subprocess.Popen(command, env=variables, stdout=self._log, stderr=subprocess.STDOUT)
        try:
            self.wait_until(self._until)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait(60)
        self._log.close()

    def wait_until(self, state):
        for _ in range(3600):
            if self.process.poll() is not None:
                break
            try:
                if self.http.get(f"/health/{state}").status_code == 200:
                    return
            except httpx.TransportError:
                pass
            time.sleep(0.05)
        self._log.seek(0)
        raise AssertionError(f"the server is not {state}:\n{self._log.read().decode()}")

    def post(self, path, body, media=JSON, **headers):
        if isinstance(body, dict | list):
            body = json.dumps(body) if media == JSON else msgpack.packb(body)
        return self.http.post(path, content=body, headers={"content-type": media, **headers})

    def ask(self, path, body, media=JSON):
        """The decoded reply to a request that must succeed."""
        response = self.post(path, body, media)
        assert response.status_code == 200, response.text
        assert response.headers["content-type"] == media
        return (
            json.loads(response.content, parse_constant=_not_strict)
            if media == JSON
            else msgpack.unpackb(response.content)
        )

    def peak_growth(self, action):
        """What `action` returns, and how far the server's resident memory rose meanwhile. Linux only."""
        folder = Path(f"/proc/{self.process.pid}")

        def read(name):
            return int((folder / "status").read_text().split(f"{name}:")[1].split()[0]) * 1024

        (folder / "clear_refs").write_text("5")
        before = read("VmRSS")
        result = action()
        return result, read("VmHWM") - before


def _not_strict(word):
    raise AssertionError(f"the reply has a bare {word}")
