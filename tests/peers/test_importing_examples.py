"""The examples in docs/importing.md that need TensorFlow or PyTorch."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.servers import COMMAND

PAGE = (Path(__file__).parents[2] / "docs" / "importing.md").read_text()


def blocks(heading, language):
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def execute(code, folder):
    (path := folder / "example.py").write_text(code)  # a file, since `tf.function` reads its source
    return runpy.run_path(str(path))


def test_from_tensorflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = blocks("From TensorFlow", "python")
    names = execute(code, tmp_path)
    np.testing.assert_allclose(names["pooled"], [[6 / 2**0.5, 8 / 2**0.5], [3, 4]], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_on_a_server(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPWIRE_URL", server.url)
    (export, call), (session,) = blocks("On a server", "python"), blocks("On a server", "text")
    command, printed = session.split("\n", 1)
    module = execute(export, tmp_path)["module"]
    assert subprocess.check_output([COMMAND, *shlex.split(command)[2:]], text=True) == printed
    expected = module(torch.tensor([3, 9, 27])).detach().numpy()
    np.testing.assert_allclose(execute(call, tmp_path)["scores"], expected, rtol=1e-5, atol=1e-6)
