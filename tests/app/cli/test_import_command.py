"""`opwire import`, against a real server."""

import subprocess
import threading

import numpy as np
import onnx
import pytest

import opwire
from opwire_app.cli import importing
from opwire_ops.core.names import check_stored_name
from tests.support.models import import_model, onnx_model, refusal_of
from tests.support.servers import COMMAND, environment

ROWS = 1000


@pytest.fixture
def model(tmp_path):
    """A function that writes a model whose two large weights are `value` and `-value`, and whose result is 1."""

    def write(value=1):
        table = np.full((ROWS, 2), value, np.float32)
        body = "a = Gather(first, ids) b = Gather(second, ids) y = Sum(a, b, one) picked = Identity(a)"
        weights = {"first": table, "second": -table, "one": np.ones(2, np.float32)}
        onnx.save(onnx_model("(int64[N] ids) => (y, picked)", body, **weights), path := tmp_path / f"{value}.onnx")
        return path

    return write


def stored(client, prefix):
    return {entry["name"] for entry in client.tensors() if entry["name"].startswith(prefix)}


def test_large_weights_become_stored_tensors(server, client, model):
    assert import_model(server, "plain", model(3)) == "graph  plain  (ids: int64[?]) -> y, picked\n"
    assert sorted(client.get(name)[0, 0] for name in stored(client, "plain.")) == [-3, 3]
    assert len(server.http.get("/graphs/plain").content) < 4096
    result = client.run_graph("plain", {"ids": [0, -1]})
    assert {name: x.tolist() for name, x in result.items()} == {"y": [[1, 1]] * 2, "picked": [[3, 3]] * 2}
    with pytest.raises(opwire.IndexOutOfRange, match=rf"= {ROWS} is out of range"):
        client.run_graph("plain", {"ids": [ROWS]})


def test_some_of_the_outputs(server, client, model):
    import_model(server, "part", model(), "--output", "picked")
    assert list(client.run_graph("part", {"ids": [0]})) == ["picked"]
    assert len(stored(client, "part.")) == 1
    assert "did you mean 'picked'" in refusal_of(import_model, server, "part", model(), "--output", "pickd")


def test_names_that_we_could_not_use_and_outputs_that_are_not_ops(server, client, tmp_path):
    weight, k = np.arange(2000.0), np.array([1])
    model = onnx_model("(double[N] x) => (x, w, v, i)", "v, i = TopK(x, k)", w=weight, k=k)
    for names in (model.graph.initializer[0], model.graph.output[1]):
        names.name = "../layer 0/weight:0"
    onnx.save(model, tmp_path / "odd.onnx")
    import_model(server, "odd", tmp_path / "odd.onnx")
    result = {name: x.tolist() for name, x in client.run_graph("odd", {"x": [1, 5]}).items()}
    assert result == {"x": [1, 5], "../layer 0/weight:0": weight.tolist(), "v": [5], "i": [1]}


def test_models_with_like_names_keep_their_own_weights(server, client, model):
    names = ["n" * 127 + "a", "n" * 127 + "b", "n", "n.0"]
    for _ in range(2):
        for value, name in enumerate(names):
            import_model(server, check_stored_name(name), model(value))
    assert [client.run_graph(name, {"ids": [0]})["picked"][0, 0] for name in names] == [0, 1, 2, 3]


def test_importing_again_never_mixes_weights_and_leaves_none_behind(server, client, model):
    import_model(server, "again", model(0))
    results, done = [], threading.Event()

    def call():
        while not done.is_set():
            try:
                results.append(client.run_graph("again", {"ids": [0]})["y"].tolist())
            except opwire.NotFound:  # it began on the old graph, whose weights went before it reached them
                continue

    (caller := threading.Thread(target=call)).start()
    try:
        for value in range(1, 9):
            import_model(server, "again", model(value))
    finally:
        done.set()
        caller.join()
    assert results
    assert all(result == [[1, 1]] for result in results)
    assert sorted(client.get(name)[0, 0] for name in stored(client, "again.")) == [-8, 8]


def test_tensors_that_no_import_stored_are_kept(server, client, model):
    client.put_graph("theirs", {"y": -client.put("theirs.table", [1.0])})
    import_model(server, "theirs", model())
    assert client.get("theirs.table").tolist() == [1]


@pytest.mark.parametrize("method", ["put", "put_graph"])
def test_an_interrupted_import_changes_nothing(server, client, model, monkeypatch, method):
    import_model(server, "kept", model(1))
    before, calls, real = stored(client, "kept."), [], getattr(opwire.Client, method)

    def fail_last(*arguments):
        calls.append(arguments)
        if method == "put_graph" or len(calls) == 2:
            raise opwire.ConnectionFailed("the network is down")
        return real(*arguments)

    monkeypatch.setattr(opwire.Client, method, fail_last)
    assert refusal_of(import_model, server, "kept", model(2)) == "the network is down"
    assert stored(client, "kept.") == before
    assert client.run_graph("kept", {"ids": [0]})["picked"].tolist() == [[1, 1]]


def lose_replies_to(method, monkeypatch):
    real = getattr(opwire.Client, method)

    def lose_reply(*arguments):
        real(*arguments)
        raise opwire.ConnectionFailed("the reply was lost")

    monkeypatch.setattr(opwire.Client, method, lose_reply)


def test_a_lost_reply_does_not_cost_the_new_graph_its_weights(server, client, model, monkeypatch):
    lose_replies_to("put_graph", monkeypatch)
    refusal_of(import_model, server, "unsure", model(2))
    assert client.run_graph("unsure", {"ids": [0]})["picked"].tolist() == [[2, 2]]


def test_a_weight_whose_reply_was_lost_is_removed(server, client, model, monkeypatch):
    lose_replies_to("put", monkeypatch)
    refusal_of(import_model, server, "unheard", model())
    assert not stored(client, "unheard.")


def test_a_failed_import_that_cannot_clean_up_names_what_remains(server, client, model, monkeypatch, capsys):
    def fail(*_):
        raise opwire.ConnectionFailed("the network is down")

    monkeypatch.setattr(opwire.Client, "delete", fail)
    assert "since an op is" in refusal_of(importing.import_model, "digamma", model(), None, server.url)
    first, second = sorted(stored(client, "digamma."))
    pattern = first.removesuffix("0") + "*"
    assert capsys.readouterr().err == (
        f"opwire: unused weights may remain among the stored tensors {pattern}: the network is down\n"
    )
    assert second == first.removesuffix("0") + "1"


def test_importing_again_keeps_a_weight_that_another_graph_reads(server, client, model):
    import_model(server, "lender", model(3), "--output", "picked")
    (weight,) = stored(client, "lender.")
    client.put_graph("borrower", {"y": opwire.Gather(opwire.Stored(weight), 0)})
    import_model(server, "lender", model(4))
    assert client.run_graph("borrower")["y"].tolist() == [3, 3]


def test_a_name_that_is_refused_leaves_no_weights(server, client, model):
    assert "since an op is" in refusal_of(import_model, server, "gather_nd", model())
    assert not stored(client, "gather_nd.")
    assert "cannot name" in refusal_of(import_model, server, "a/b", model())


def test_a_truncated_file_is_one_line_from_the_installed_command(server, client, model):
    (path := model()).write_bytes(path.read_bytes()[:5000])
    command, variables = [COMMAND, "import", "cut", path.name], environment(OPWIRE_URL=server.url)
    done = subprocess.run(command, cwd=path.parent, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"opwire: '{path.name}' is not an ONNX model, or it is truncated\n")
    assert "cut" not in [entry["name"] for entry in client.graphs()]


def test_a_warning_is_one_line(server, tmp_path):
    onnx.save(onnx_model("(float[N, 1] x) => (y)", "y = Squeeze(x)"), tmp_path / "m.onnx")
    arguments = [COMMAND, "import", "squeezed", tmp_path / "m.onnx", "--url", server.url]
    done = subprocess.run(arguments, env=environment(), capture_output=True, text=True, check=True)
    assert done.stderr == "opwire: warning: a squeeze of shape [?, 1] keeps the first axis, even if its size is 1\n"
