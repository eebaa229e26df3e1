"""The command and the SDK, in a Python that lacks what Windows lacks."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.support.models import onnx_model
from tests.support.servers import Server, environment

AS_WINDOWS = """
import os, shutil, subprocess, sys, tempfile, threading  # these choose their ways by the real system's name

for module in "fcntl resource pwd grp termios uvloop".split():
    sys.modules[module] = None
for name in "sysconf fork register_at_fork pread pwrite sched_getaffinity posix_fallocate fdatasync getuid".split():
    delattr(os, name)

def refuse_folders(event, arguments):
    opens = event == "open" and not arguments[2] & os.O_RDWR and os.path.isdir(arguments[0])  # O_RDWR: TemporaryFile
    if opens or (event == "os.rename" and os.path.isdir(arguments[1])):
        raise PermissionError(13, "Access is denied")

sys.addaudithook(refuse_folders)
"""


@pytest.fixture
def python(tmp_path):
    def run(code, *words):
        options = {"cwd": tmp_path, "env": environment(), "capture_output": True, "text": True}
        return subprocess.run([sys.executable, "-c", AS_WINDOWS + code, *words], timeout=120, **options)

    return run


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx_model("(double[2] x) => (y)", "w = Neg(v) y = Add(x, w)", v=np.ones(2)), tmp_path / "model.onnx")


@pytest.mark.usefixtures("model")
def test_run_and_from_onnx(python):
    done = python("import opwire; print(opwire.run(opwire.from_onnx('model.onnx')['y'], feeds={'x': [3, 5]}))")
    assert (done.stdout, done.stderr) == ("[2. 4.]\n", "")


@pytest.mark.usefixtures("model")
def test_the_commands(python, tmp_path):
    (tmp_path / "copy").mkdir()
    lines = [
        "ops neg",
        "run neg [1,2] -o x.safetensors",
        "put w x.safetensors",
        "get w -o x.json",
        "import w model.onnx",
        "ls",
        "backup copy",
        "rm w",
        "rm w --graph",
    ]
    code = "from opwire_app.cli import app\nfor line in sys.argv[1:]: app(line.split(), standalone_mode=False)"
    with Server(until="live") as server:  # the backup must not depend on what other tests have stored
        done = python(f"os.environ['OPWIRE_URL'] = '{server.url}'\n{code}", *lines)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads((tmp_path / "x.json").read_text())["data"] == [-1, -2]
    assert "copy: 1 tensor(s), 1 graph(s)" in done.stdout


@pytest.mark.parametrize("line", ["serve", "backup copy --store ."])
def test_what_opens_a_store_says_why_it_cannot(python, line):
    done = python("from opwire_app.cli import main; main()", *line.split())
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "file locks (fcntl), which Windows lacks" in done.stderr
