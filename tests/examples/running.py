"""Importing and running the examples."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module(name)


def run(name, *args, url, **env):
    command = [sys.executable, EXAMPLES / f"{name}.py", *args]
    return subprocess.run(command, env=os.environ | {"OPWIRE_URL": url} | env, capture_output=True, text=True)


def output(process):
    assert process.returncode == 0, process.stderr
    return process.stdout


def complaint(process):
    assert (process.returncode, process.stdout) == (1, "")
    assert len(process.stderr.splitlines()) == 1, process.stderr
    return process.stderr
