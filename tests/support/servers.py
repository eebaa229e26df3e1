"""A real server process on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import msgpack
import numpy as np

from opwire_ops.core import dtypes

COMMAND = str(Path(sys.executable).with_name("opwire"))
JSON, MSGPACK = "application/json", "application/msgpack"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(**more):
    return {name: value for name, value in os.environ.items() if not name.startswith("OPWIRE_")} | more


def eventually(condition, seconds=120, pause=0.05):
    limit = time.monotonic() + seconds
    while time.monotonic() < limit:
        if result := condition():
            return result
        time.sleep(pause)
    raise AssertionError("it never came about")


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
    """It has an empty store of its own, unless a flag or a variable names one. With `verify`, it is called by HTTPS."""

    def __init__(self, *flags, until="ready", verify=None, wrapper=(), **variables):
        self.port = free_port()
        self.url = f"{'https' if verify else 'http'}://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, verify=verify or False)
        self._folder = tempfile.TemporaryDirectory()
        variables = environment(
            **{"OPWIRE_STORE": f"{self._folder.name}/store", "TMPDIR": self._folder.name} | variables
        )
        self.store = Path(variables["OPWIRE_STORE"])
        self._start = [*wrapper, COMMAND, "serve", "--port", str(self.port), *map(str, flags)], variables
        self._until = until

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.kill()
        self._folder.cleanup()

    def start(self):
        command, variables = self._start
        with Path(self._folder.name, "log").open("ab") as log:
            self.process = subprocess.Popen(command, env=variables, stdout=log, stderr=log, process_group=0)
        self.wait_until(self._until)

    def kill(self):
        """kill -9, of the launcher and all its workers."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait(60)

    @property
    def log(self):
        return Path(self._folder.name, "log").read_text()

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
        raise AssertionError(f"the server is not {state}:\n{self.log}")

    def reserves_nothing(self):
        return "\nopwire_reserved_memory_bytes 0.0\n" in self.http.get("/metrics").text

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
