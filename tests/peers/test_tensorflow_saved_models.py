"""SavedModels as Keras and TensorFlow export them, against the models' own values and gradients."""

import shutil
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import opwire
from opwire import from_tensorflow
from opwire_ops.graph.graph import Graph
from tests.support.models import import_model, refusal_of
from tests.support.tracing import assert_close

TABLE = np.random.default_rng(0).normal(size=(11, 4)).astype(np.float32)
TABLE[3] = 0
COMBINERS = ("sum", "mean", "sqrtn")

# The bags are: ordinary, with a repeated id; empty; of weight 0; with an invalid id and a negative weight; of the row
# of zeros alone; and empty again.
BAGS = {
    "indices": np.int64([[0, 0], [0, 1], [0, 2], [2, 0], [2, 1], [3, 0], [3, 1], [3, 2], [4, 1]]),
    "ids": np.int64([10, 4, 10, 1, 2, -1, 5, 6, 3]),
    "weights": np.float32([1, 2, 0.5, 0, 0, 1, 3, -1, 2]),
    "shape": np.int64([6, 3]),
}


def function_of(function, **examples):
    specs = [
        tf.TensorSpec((None, *x.shape[1:]) if key != "shape" else x.shape, x.dtype, key) for key, x in examples.items()
    ]
    return tf.function(function, specs, autograph=False)


def save(folder, variables, **signatures):
    module = tf.Module()
    module.kept = variables
    tf.saved_model.save(module, str(folder), signatures)
    return folder


def weight_of(op, variable):
    """The constant of an imported graph that came from this variable."""
    leaves = Graph([op]).leaves.values()
    (found,) = (x for x in leaves if isinstance(x, np.ndarray) and np.array_equal(x, variable.numpy()))
    return found


def assert_same_with_gradients(model, function, feeds, variables):
    """Every output, and its gradients for the float inputs and the variables, all of which must be finite."""
    tensors = {key: tf.constant(x) for key, x in feeds.items()}
    floats = [key for key, x in tensors.items() if x.dtype.is_floating]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([tensors[key] for key in floats])
        results = function(**tensors)
    assert list(model) == sorted(results)
    sources = [*(tensors[key] for key in floats), *variables]
    for name, op in model.items():
        seed = np.random.default_rng(1).normal(size=results[name].shape).astype(np.float32)
        expected = tape.gradient(results[name], sources, tf.constant(seed), unconnected_gradients="zero")
        ours = opwire.grad(op, [*map(model.inputs.get, floats), *(weight_of(op, x) for x in variables)], seed)
        result, *gradients = opwire.run([op, *ours], feeds=feeds, backend="numpy")
        assert_close(result, results[name])
        for gradient, wanted in zip(gradients, expected, strict=True):
            assert np.isfinite(gradient).all()
            np.testing.assert_allclose(gradient, tf.convert_to_tensor(wanted), 1e-4, 1e-5, strict=True)


@pytest.fixture(scope="module")
def keras_model(tmp_path_factory):
    layers, random = keras.layers, np.random.default_rng(2)
    ids, counts = keras.Input((None,), dtype="int32", name="ids"), keras.Input((3,), name="counts")
    words = layers.Embedding(400, 4, mask_zero=True, name="words")(ids)
    words = layers.LayerNormalization()(layers.MultiHeadAttention(2, 2)(words, words))
    features = [
        layers.GlobalAveragePooling1D()(words),
        layers.UnitNormalization()(counts),
        layers.ReLU(max_value=2)(counts),
        layers.Discretization([0.0, 1.0], output_mode="multi_hot")(counts),
    ]
    hidden = layers.Dropout(0.5)(layers.BatchNormalization()(layers.Concatenate()(features)))
    model = keras.Model([ids, counts], {"scores": layers.Dense(2, "softmax")(layers.Dense(5, "gelu")(hidden))})
    model.set_weights(
        [random.uniform(0.1, 1, x.shape) if x.ndim == 1 else random.normal(size=x.shape) / 2 for x in model.weights]
    )
    model.export(folder := tmp_path_factory.mktemp("keras"), verbose=False)
    return model, folder


KERAS_FEEDS = {
    "ids": np.int32([[7, 399, 7, 0], [5, 0, 0, 0], [1, 2, 3, 4]]),
    "counts": np.float32([[0, 0, 0], [2, -1, 0.5], [3, 1, 2]]),
}


def test_a_keras_model_with_a_masked_embedding_and_batch_normalization(keras_model):
    model, folder = keras_model
    table = model.get_layer("words").embeddings.value
    assert_same_with_gradients(from_tensorflow(folder), lambda ids, counts: model([ids, counts]), KERAS_FEEDS, [table])


def test_the_command(keras_model, server, client):
    model, folder = keras_model
    printed = import_model(server, "keras", folder, "--signature", "serve")
    assert printed.endswith(") -> scores\n")
    for size in (3, 1):
        feeds = {key: x[:size] for key, x in KERAS_FEEDS.items()}
        assert_close(client.run_graph("keras", feeds)["scores"], model(list(feeds.values()))["scores"])
    assert "is for a SavedModel" in refusal_of(import_model, server, "keras", "model.onnx", "--signature", "serve")


def lookups(tables, indices, ids, weights, shape):
    bags, weighted = (tf.SparseTensor(indices, values, shape) for values in (ids, weights))
    lookup = partial(tf.nn.safe_embedding_lookup_sparse, tables, bags)
    return {
        **{combiner: lookup(None, combiner) for combiner in COMBINERS},
        **{f"weighted_{combiner}": lookup(weighted, combiner) for combiner in COMBINERS},
        "clipped": lookup(weighted, default_id=2, max_norm=1.0),
    }


@pytest.mark.parametrize("shards", [1, 3])
def test_safe_embedding_lookup_sparse(tmp_path, shards, server, client):
    tables = [tf.Variable(part) for part in np.array_split(TABLE, shards)]
    function = function_of(partial(lookups, tables), **BAGS)
    model = from_tensorflow(save(tmp_path, tables, serve=function))
    assert_same_with_gradients(model, function.python_function, BAGS, tables)

    import_model(server, "bags", tmp_path)
    nothing = {key: x[:0] for key, x in BAGS.items()} | {"shape": np.int64([2, 0])}
    for feeds in (BAGS, nothing):
        results = client.run_graph("bags", feeds)
        for name, expected in function.python_function(**feeds).items():
            assert_close(results[name], expected)


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    table, steps = tf.Variable(TABLE), tf.Variable(0)

    def rows(ids):
        picked = {"rows": tf.gather(table, ids), "cells": tf.gather_nd(table, tf.stack([ids, ids % 4], 1))}
        return picked | {"words": tf.as_string(ids), "size": tf.raw_ops.VariableShape(input=table.handle)}

    def counting(ids):
        tf.cond(ids[0] > 0, lambda: steps.assign_add(1), lambda: 0)
        return steps + 0

    functions = {"rows": rows, "counting": counting, "scale": lambda ids: table * 2}
    signatures = {name: function_of(function, ids=BAGS["ids"]) for name, function in functions.items()}
    return save(tmp_path_factory.mktemp("several"), [table, steps], **signatures)


def test_choosing_a_signature_and_its_outputs(several):
    model = from_tensorflow(several / "saved_model.pb", ["size", "rows", "cells"], signature="rows")
    size, rows, cells = opwire.run(list(model.values()), feeds={"ids": [6, 1]})
    assert (size.tolist(), rows.tolist(), cells.tolist()) == (
        [11, 4],
        TABLE[[6, 1]].tolist(),
        [TABLE[6, 2], TABLE[1, 1]],
    )
    assert list(from_tensorflow(several, signature="scale").inputs) == ["ids"]
    assert refusal_of(from_tensorflow, several).endswith("choose one of ['counting', 'rows', 'scale']")
    assert refusal_of(partial(from_tensorflow, signature="rows"), several).endswith("node types: AsString")
    assert "did you mean 'rows'" in refusal_of(partial(from_tensorflow, signature="rows"), several, "row")
    assert "only a SavedModel" in refusal_of(partial(from_tensorflow, signature="rows"), tf.Graph().as_graph_def())


def test_an_output_may_have_the_key_of_an_input(tmp_path, server, client):
    function = function_of(lambda ids, weights: {"ids": ids + 1, "weights": weights}, ids=BAGS["ids"], weights=TABLE[0])
    import_model(server, "keys", save(tmp_path, [], serve=function))
    results = client.run_graph("keys", {"ids": [4], "weights": [2]})
    assert {key: x.tolist() for key, x in results.items()} == {"ids_output": [5], "weights": [2]}


def test_a_signature_that_changes_a_variable_is_refused(several):
    assert "node types: AssignAddVariableOp; " in refusal_of(partial(from_tensorflow, signature="counting"), several)


@pytest.mark.parametrize("resources", [True, False])
def test_a_model_of_tensorflow_1_with_a_partitioned_table_and_a_default(tmp_path, resources):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        ids, scale = v1.placeholder(tf.int64, [None]), v1.placeholder_with_default(2.0, [])
        table = v1.get_variable("table", [11, 4], partitioner=v1.fixed_size_partitioner(3), use_resource=resources)
        rows = tf.nn.embedding_lookup(table, ids) * scale * v1.placeholder_with_default(1.0, [])
        session.run([part.assign(x) for part, x in zip(table, np.array_split(TABLE, 3), strict=True)])
        v1.saved_model.simple_save(session, str(tmp_path / "old"), {"ids": ids, "scale": scale}, {"rows": rows})
    model = from_tensorflow(tmp_path / "old")
    assert list(model.inputs) == ["ids", "scale"]
    assert_close(opwire.run(model["rows"], feeds={"ids": [10, 0, 5]}), 2 * TABLE[[10, 0, 5]])
    assert_close(opwire.run(model["rows"], feeds={"ids": [4], "scale": 3}), 3 * TABLE[[4]])


def scaled_table(folder):
    return opwire.run(from_tensorflow(folder, signature="scale")["output_0"])


def test_the_name_of_a_folder_is_never_a_pattern(several, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_close(scaled_table(shutil.copytree(several, "modèle (2).pb")), 2 * TABLE)
    assert "rename it" in refusal_of(scaled_table, shutil.copytree(several, "mod*"))


@pytest.mark.parametrize("name", ["variables", "variables/variables.index", "variables/variables.data-00000-of-00001"])
def test_variables_cannot_come_from_outside_the_folder(several, tmp_path, name):
    folder = shutil.copytree(several, tmp_path / "model")
    (folder / name).rename(tmp_path / "elsewhere")
    assert "cannot read" in refusal_of(scaled_table, folder)
    (folder / name).symlink_to(tmp_path / "elsewhere")
    assert "outside the model's folder" in refusal_of(scaled_table, folder)


def test_a_model_in_the_cache_of_hugging_face(several, tmp_path):
    folder = shutil.copytree(several, tmp_path / "snapshots" / "main")
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate([file for file in folder.rglob("*") if file.is_file()]):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(number)))
    assert_close(scaled_table(folder), 2 * TABLE)


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
@pytest.mark.parametrize("size", [0, 50])
def test_a_truncated_file_is_refused(several, tmp_path, name, size):
    folder = shutil.copytree(several, tmp_path / "model")
    (folder / name).write_bytes((several / name).read_bytes()[:size])
    assert ("truncated" if name.endswith(".pb") else "cannot read") in refusal_of(scaled_table, folder)
