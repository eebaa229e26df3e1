import json
import socket
import subprocess

import numpy as np
import pytest

import opwire
from opwire_app.settings import Settings
from opwire_ops.graph import registry
from tests.app.cli.running import Refused
from tests.support.servers import COMMAND, environment, free_port


@pytest.fixture
def process(tmp_path):
    """The installed command, in a process of its own."""

    def run(*words, **variables):
        options = {"cwd": tmp_path, "env": environment(**variables), "capture_output": True, "text": True}
        return subprocess.run([COMMAND, *words], timeout=120, **options)

    return run


@pytest.fixture
def local(command, monkeypatch):
    """The command in this process, with no server named."""
    monkeypatch.delenv("OPWIRE_URL")
    return command


def test_version_ops_and_help(process, local):
    assert process("--version").stdout == f"opwire {opwire.__version__}\n"
    assert [line.split()[0] for line in local("ops").splitlines()] == [op.op_name for op in registry.all_ops()]
    assert "batch_dims" in local("ops", "gather_nd")
    flags = process("serve", "--help").stdout
    assert all(f"--{name.replace('_', '-')}" in flags for name in Settings.model_fields)


@pytest.mark.parametrize(
    ("words", "data"),
    [
        (["neg", "-1.5"], [1.5]),
        (["neg", "[NaN, -Infinity]"], ["NaN", "Infinity"]),
        (["add_n", "[1]", '{"dtype": "int8", "data": [127]}'], [-128]),
        (["unsorted_segment_sum", "[1, 2]", "[1, 1]", "--num-segments", "2"], [0, 3]),
        (["unsorted_segment_sum", "--num_segments=2", "[1, 2]", "[1, 1]"], [0, 3]),
        (["scatter_nd", "[[1]]", "[5]", "--shape", "[2]", "--lock"], [0, 5]),
        (["reduce_sum", "--keep-dims", "[[1, 2]]", "--axes", "[-1]"], [3]),
        (["gather_nd", "--data", "[1, 2]", "[[1]]"], [2]),
        (["matmul", "[[1, 2]]", "[[3, 4]]", "--transpose-y"], [11]),
        (["cast", "[1.5]", "--dtype", "INT"], [1]),
    ],
)
def test_run_with_literals(local, words, data):
    assert json.loads(local("run", *words))["data"] == data


def test_run_with_files_here_and_on_a_server(process, tmp_path, server):
    np.save(tmp_path / "x.npy", np.asfortranarray([[3, 9], [7, 1]], ">f4"))
    for where in ([], ["--url", server.url]):
        assert process("run", "top_k", "x.npy", "-o", "values", "-o", "indices.npy", *where).returncode == 0
        assert np.load(tmp_path / "values").tolist() == [[9], [7]]
        assert np.load(tmp_path / "indices.npy").tolist() == [[1], [0]]
        (tmp_path / "values").unlink()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "digama", "1"], "did you mean 'digamma'"),
        (["run", "neg"], "takes 1"),
        (["run", "neg", "missing.npy"], "cannot read 'missing.npy'"),
        (["run", "neg", "objects.npy"], "cannot read 'objects.npy'"),
        (["run", "neg", "[1,"], "neither a file nor JSON"),
        (["run", "gather", "[1]", "0", "--axes", "0"], "did you mean 'axis'"),
        (["run", "neg", "[[1], [1, 2]]"], "': the list is ragged"),
        (["run", "mergeadd", "--inputs", "[1]"], "without --inputs"),
        (["run", "top_k", "[1]", "--k", "1", "--k", "0"], "--k is given twice"),
        (["run", "gather", "[1]", "5"], "out of range"),
        (["run", "neg", "1", "-o", "no/such/folder.npy"], "cannot write"),
        (["run", "cast", "1", "--dtype", "bfloat16", "-o", "x.npy"], "cannot hold bfloat16"),
        (["run", "neg", "1", "--url", f"http://127.0.0.1:{free_port()}"], "no answer from"),
    ],
)
def test_a_users_error_is_one_line(local, tmp_path, words, message):
    np.save(tmp_path / "objects.npy", np.array([None]))
    with pytest.raises(Refused) as refused:
        local(*words)
    assert refused.value.args[0].startswith("opwire: ")
    assert message in refused.value.args[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["serve", "--port", "eighty"], "OPWIRE_PORT"),
        (["serve", "--prot", "80"], "--prot"),
        (["run", "neg", "1", "--backend", "cuda"], "'cuda' is not one of"),
        (["sreve"], "sreve"),
    ],
)
def test_a_bad_command_or_flag_is_one_line(process, words, message):
    result = process(*words)
    assert result.returncode != 0
    assert result.stderr.startswith("opwire: ")
    assert result.stderr.count("\n") == 1
    assert message in result.stderr


def test_a_port_in_use_is_one_line(process):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = process("serve", OPWIRE_PORT=str(taken.getsockname()[1]))
    assert result.returncode != 0
    assert result.stderr.count("\n") == 1
    assert "in use" in result.stderr
