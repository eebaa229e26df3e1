"""`/graphs`, as a client in any language sees it."""

import msgpack
import numpy as np
import pytest

import opwire as ow
from tests.support.servers import JSON, MSGPACK, packed, refusal


def node(name, op, *inputs, **arguments):
    return {"name": name, "op": {"name": op, **arguments}, "inputs": list(inputs)}


def data(reply):
    return [output.get("data", output) for output in reply["outputs"]]


@pytest.fixture
def name(server, request):
    """For a graph, and for a table of three rows."""
    name = f"saved.{request.function.__name__}"[:100]
    server.http.put(f"/tensors/{name}", json=[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]).raise_for_status()
    yield name
    server.http.delete(f"/tensors/{name}")
    server.http.delete(f"/graphs/{name}")


@pytest.fixture
def lookup(name):
    return {
        "inputs": {"table": {"ref": name}, "ids": {"dtype": "int64", "shape": [None]}},
        "nodes": [node("rows", "gather", "table", "ids")],
        "outputs": ["rows"],
    }


def save(server, name, graph):
    return server.http.put(f"/graphs/{name}", json=graph)


def test_save_list_run_and_delete(server, name, lookup):
    summary = {"name": name, "inputs": {"ids": {"dtype": "int64", "shape": [None]}}, "outputs": ["rows"]}
    assert save(server, name, lookup).json() == summary
    assert summary in server.http.get("/graphs").json()["graphs"]
    reply = server.ask(f"/graphs/{name}/run", {"inputs": {"ids": [2, 0]}})
    assert (reply["names"], reply["shapes"], data(reply)) == (["rows"], [[2, 2]], [[5, 6, 1, 2]])
    assert server.http.delete(f"/graphs/{name}").status_code == 204
    for response in (
        server.post(f"/graphs/{name}/run", {"inputs": {"ids": [2, 0]}}),
        server.http.get(f"/graphs/{name}"),
        server.http.delete(f"/graphs/{name}"),
    ):
        assert refusal(response) == (404, "not_found")


def test_each_run_has_the_graph_and_the_table_as_they_are(server, name, lookup):
    def run():
        return server.post(f"/graphs/{name}/run", {"inputs": {"ids": packed(np.array([1]))}}, MSGPACK, accept=JSON)

    save(server, name, lookup)
    assert [data(run().json()) for _ in range(3)] == [[[3, 4]]] * 3
    server.http.put(f"/tensors/{name}", json=[7, 8, 9])
    assert (data(run().json()), run().json()["dtypes"]) == ([[8]], ["int64"])
    save(server, name, lookup | {"nodes": [*lookup["nodes"], node("less", "neg", "rows")], "outputs": ["less"]})
    assert data(run().json()) == [[-8]]
    server.http.delete(f"/tensors/{name}")
    assert refusal(run()) == (404, "not_found")


@pytest.mark.parametrize("media", [JSON, MSGPACK])
def test_what_is_read_back_is_the_same_graph(server, name, media):
    graph = {
        "inputs": {
            "x": [1, 2],
            "odd": ["NaN", "-Infinity"],
            "big": {"dtype": "uint64", "data": [2**64 - 1]},
            "half": {"dtype": "bfloat16", "shape": [1, 1], "data": [1.5]},
            "none": {"dtype": "int8", "shape": [0, 3], "data": []},
            "table": {"ref": name},
        },
        "nodes": [
            node("y", "multiply", "x", "table"),
            node("top", "top_k", "y", iArgs=[1]),
            node("cast", "cast", "half", d_args=["FLOAT"]),
        ],
        "outputs": ["top:1", "odd", "big", "cast", "none"],
        "grad": {"of": "y", "wrt": ["x", "table"]},
        "backend": "numpy",
    }
    expected = server.ask("/graph", graph)
    assert data(expected)[-2:] == [[9, 12], [1, 2] * 3]
    save(server, name, graph).raise_for_status()
    assert server.ask(f"/graphs/{name}/run", {}) == expected
    text = server.http.get(f"/graphs/{name}", headers={"accept": media}).content
    server.http.put(f"/graphs/{name}", content=text, headers={"content-type": media}).raise_for_status()
    assert server.ask(f"/graphs/{name}/run", {}) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"nodes": [node("rows", "gathr", "table", "ids")]}, (404, "unknown_op")),
        ({"nodes": [node("rows", "gather", "table", "rows")]}, (422, "invalid_argument")),
        ({"nodes": [node("rows", "gather", "table", "table")]}, (422, "dtype_mismatch")),
        ({"nodes": [node("rows", "matmul", "table", "table")]}, (422, "shape_mismatch")),
        ({"inputs": {"table": {"ref": "saved.absent"}, "ids": [0]}}, (404, "not_found")),
        ({"outputs": ["nothing"]}, (422, "invalid_argument")),
        ({"outputs": []}, (422, "invalid_argument")),
        ({"into": ["../x"]}, (422, "invalid_argument")),
        ({"grad": {"of": "rows", "wrt": ["ids"]}}, (422, "dtype_mismatch")),
        ({"format": 1}, (422, "invalid_argument")),
    ],
    ids=str,
)
def test_a_graph_is_validated_when_saved_and_a_bad_one_replaces_nothing(server, name, lookup, change, expected):
    save(server, name, lookup)
    assert refusal(save(server, name, lookup | change)) == expected
    assert data(server.ask(f"/graphs/{name}/run", {"inputs": {"ids": [0]}})) == [[1, 2]]


def test_a_graph_may_not_take_an_ops_name(server, lookup):
    assert refusal(save(server, "gather_nd", lookup)) == (422, "invalid_argument")


@pytest.mark.parametrize("taken", ["tanh", "shape"])  # a later op's name, and a later synonym
def test_a_graph_with_a_later_ops_name_runs_under_v2_too_and_can_be_replaced(server, taken):
    x = {"inputs": [{"name": "x", "datatype": "FP64", "shape": [1], "data": [0]}]}
    for op, expected in ("exp", [1]), ("sigmoid", [0.5]):
        inputs = {"x": {"dtype": "float64", "shape": [1]}}
        save(server, taken, {"inputs": inputs, "nodes": [node("y", op, "x")], "outputs": ["y"]}).raise_for_status()
        assert data(server.ask(f"/graphs/{taken}/run", {"inputs": {"x": [0]}})) == [expected]
        assert data(server.ask(f"/v2/models/{taken}/infer", x)) == [expected]
    assert [entry["name"] for entry in server.ask("/v2/repository/index", {})].count(taken) == 1
    server.http.delete(f"/graphs/{taken}")
    assert server.ask(f"/v2/models/{taken}/infer", x)["outputs"][0]["name"] == "output_0"


def test_a_node_may_give_its_arguments_by_name(server, name):
    def graph(*nodes):
        return {"inputs": {"x": [[1.0, 2.0], [3.0, 5.0]], "ids": [1, 1]}, "nodes": list(nodes), "outputs": ["y"]}

    sums = node("sums", "unsorted_segment_sum", "x", "ids", num_segments=2)
    scaled = node("scaled", "matmul", "sums", "x", alpha=10**20)
    named = graph(sums, scaled, node("y", "reduce_sum", "scaled", axes=[1], keep_dims=True))
    save(server, name, named).raise_for_status()
    for reply in server.ask("/graph", named), server.ask(f"/graphs/{name}/run", {}):
        assert (reply["shapes"], data(reply)) == ([[2, 1]], [[0, 68e20]])
    for arguments, words in [
        ({"axis": 1}, "node 'y': op: unknown field 'axis'"),
        ({"axes": [1], "i_args": [0]}, "axes is given twice"),
        ({"axes": "one"}, "axes: expected a 64-bit integer"),
        ({"x": [1]}, "unknown field 'x'"),
    ]:
        assert words in server.post("/graph", graph(node("y", "reduce_sum", "x", **arguments))).json()["error"]


@pytest.mark.parametrize(
    ("inputs", "code", "words"),
    [
        ({}, "invalid_argument", "'ids' is missing"),
        ({"ids": [0], "table": [[1.0]]}, "invalid_argument", "no open input 'table'"),
        ({"ids": [[0]]}, "shape_mismatch", "ids"),
        ({"ids": {"dtype": "int8", "data": [0]}}, "dtype_mismatch", "ids"),
        ({"ids": [3]}, "index_out_of_range", "indices[0] = 3"),
    ],
)
def test_a_run_is_checked(server, name, lookup, inputs, code, words):
    save(server, name, lookup)
    response = server.post(f"/graphs/{name}/run", {"inputs": inputs})
    assert refusal(response) == (422, code)
    assert words in response.json()["error"]


def test_an_open_input_may_be_a_stored_tensor_that_fits(server, name):
    for shape, expected in (([None, 2], 200), ([2, None], 422), ([None], 422)):
        inputs = {"x": {"dtype": "float64", "shape": shape}}
        save(server, name, {"inputs": inputs, "nodes": [node("y", "neg", "x")], "outputs": ["y"]})
        response = server.post(f"/graphs/{name}/run", {"inputs": {"x": {"ref": name}}, "into": [name]})
        assert response.status_code == expected
    assert server.http.get(f"/tensors/{name}").json()["data"] == [-1, -2, -3, -4, -5, -6]


def test_a_saved_into_writes_on_each_run_that_may(server, name, lookup):
    nodes = [*lookup["nodes"], node("new", "scatter_add", "table", "ids", "rows")]
    save(server, name, lookup | {"nodes": nodes, "outputs": ["new", "rows"], "into": [name, None]})
    path, body = f"/graphs/{name}/run", {"inputs": {"ids": [0]}}
    assert [data(server.ask(path, body)) for _ in range(2)] == [[{"ref": name}, [1, 2]], [{"ref": name}, [2, 4]]]
    assert refusal(server.post(path, body, **{"opwire-read-only": "1"})) == (403, "forbidden")
    assert data(server.ask(path, body | {"into": [None, None]}))[0] == [8, 16, 3, 4, 5, 6]
    assert server.http.get(f"/tensors/{name}").json()["data"] == [4, 8, 3, 4, 5, 6]


def test_a_damaged_file_is_an_error_for_its_name_alone(server, name, lookup):
    save(server, name, lookup)
    path = server.store / "graphs" / f"{name}.msgpack"
    whole = path.read_bytes()
    later = msgpack.packb(msgpack.unpackb(whole) | {"format": 2})
    for damaged in (later, b"\x01", b"\x80", *(whole[:length] for length in range(0, len(whole), 7))):
        path.unlink()
        path.write_bytes(damaged)
        response = server.post(f"/graphs/{name}/run", {"inputs": {"ids": [0]}})
        assert refusal(response) == (422, "invalid_argument")
        assert f"saved graph '{name}' is damaged" in response.json()["error"]
    assert [entry["name"] for entry in server.http.get("/graphs").json()["graphs"] if "error" in entry] == [name]
    assert save(server, name, lookup).is_success


def test_a_gradient_stays_right_when_its_table_grows(client, name):
    table, query = client.put(name, np.ones((1, 2))), ow.Placeholder("query", "float64", (1, 2))
    client.put_graph(name, {"slope": ow.grad(ow.ReduceSum(table * query), query)})
    client.run(ow.Concat(table, np.ones((3, 2))), into=name)
    assert client.run_graph(name, {"query": [[0, 0]]})["slope"].tolist() == [[4, 4]]


def test_a_table_that_is_fed_by_name_is_updated_in_place(client, server, name):
    table = ow.Placeholder("table", "float64", (None, 2))
    client.put_graph(name, {"updated": ow.ScatterAdd(table, [0], [[10, 10]])})
    before = (file := server.store / f"{name}.safetensors").stat().st_ino
    client.run_graph(name, {"table": ow.Stored(name)}, into=name)
    assert file.stat().st_ino == before
    assert client.get(name).tolist() == [[11, 12], [3, 4], [5, 6]]


def test_a_graph_that_could_never_store_its_result_is_not_saved(client, name):
    with pytest.raises(ow.DtypeMismatch, match="is float64 but the result is int32"):
        client.put_graph(name, {"whole": ow.Cast(ow.Stored(name), "int32")}, into=name)


def test_an_empty_into_leaves_the_graphs_own(client, name):
    client.put_graph(name, {"doubled": ow.Stored(name) * 2}, into=name)
    assert client.run_graph(name, into={}) == {"doubled": ow.Stored(name)}
    x = ow.Placeholder("x", "float64", (None, 2))
    assert client.run(ow.ReduceSum(x), feeds={x: ow.Stored(name)}) == 42
