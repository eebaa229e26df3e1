"""NVIDIA's Triton Inference Server on loopback, with `mergeadd` as a model of its Python backend. Linux only.

The `nvidia-pytriton` wheel holds the real server. It gets a virtual environment of its own, since the backend
needs NumPy 1.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.servers import free_port

MODEL = "mergeadd"

_REQUIREMENTS = ["nvidia-pytriton==0.7.0", "numpy==1.26.4"]
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_HOME = Path(sys.prefix) / "triton"
_PACKAGES = _HOME / "lib" / f"python{_PYTHON}" / "site-packages"
_SERVER = _PACKAGES / "pytriton" / "tritonserver"
_STUB = _SERVER / "backends" / "python" / "triton_python_backend_stub"

_CONFIG = """
backend: "python"
input [{{name: "a", data_type: TYPE_FP32, dims: [-1]}}, {{name: "b", data_type: TYPE_FP32, dims: [-1]}}]
output [{{name: "sum", data_type: TYPE_FP32, dims: [-1]}}]
instance_group [{{kind: KIND_CPU, count: {instances}}}]
"""
_SOURCE = f"""
import sys

sys.path.insert(0, {str(_PACKAGES)!r})  # the backend ignores PYTHONPATH

import numpy
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests):
        return [self.add(*request.inputs()) for request in requests]

    def add(self, a, b):
        return triton.InferenceResponse([triton.Tensor("sum", numpy.add(a.as_numpy(), b.as_numpy()))])
"""


class Unavailable(Exception):
    """Why Triton cannot run here."""


@contextmanager
def triton_server(instances: int) -> Iterator[str]:
    """The address of a server that has this many processes of the model."""
    _install()
    port = free_port()
    with tempfile.TemporaryDirectory() as models, tempfile.TemporaryFile() as log:
        Path(models, MODEL, "1").mkdir(parents=True)
        Path(models, MODEL, "1", "model.py").write_text(_SOURCE)
        Path(models, MODEL, "config.pbtxt").write_text(_CONFIG.format(instances=instances))
        command = [
            _SERVER / "bin" / "tritonserver",
            f"--model-repository={models}",
            f"--backend-directory={_SERVER / 'backends'}",
            "--http-address=127.0.0.1",
            f"--http-port={port}",
            "--allow-grpc=false",
            "--allow-metrics=false",
        ]
        libraries = f"{sysconfig.get_config_var('LIBDIR')}:{_PACKAGES / 'nvidia_pytriton.libs'}"
        variables = os.environ | {"LD_LIBRARY_PATH": libraries, "PYTHONHOME": sys.base_prefix}
        with subprocess.Popen(command, env=variables, stdout=log, stderr=log) as process:
            try:
                if not _becomes_ready(process, f"http://127.0.0.1:{port}/v2/models/{MODEL}/ready"):
                    log.seek(0)
                    raise Unavailable(f"it did not start:\n{log.read().decode()[-2000:]}")
                yield f"127.0.0.1:{port}"
            finally:
                process.terminate()


def _install() -> None:
    if _STUB.exists():
        return
    print(f"Installing Triton into {_HOME}", file=sys.stderr)
    try:
        subprocess.run([sys.executable, "-m", "venv", _HOME], check=True)
        subprocess.run([_HOME / "bin" / "pip", "install", "--quiet", "--no-deps", *_REQUIREMENTS], check=True)
        shutil.copy(_SERVER / "python_backend_stubs" / _PYTHON / _STUB.name, _STUB)
    except (subprocess.CalledProcessError, OSError) as error:
        raise Unavailable(f"it could not be installed: {error}") from None


def _becomes_ready(process: subprocess.Popen[bytes], url: str) -> bool:
    deadline = time.monotonic() + 60
    with httpx.Client(trust_env=False) as http:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if http.get(url).status_code == 200:
                    return True
            time.sleep(0.1)
    return False
