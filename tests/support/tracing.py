"""Traced TensorFlow functions, and comparing their imports with them."""

import numpy as np
import tensorflow as tf

import opwire


def trace(function, inputs, open_rows=True, **options):
    shapes = [(None, *x.shape[1:]) if open_rows and x.ndim else x.shape for x in inputs]
    specs = [tf.TensorSpec(shape, x.dtype, f"in{n}") for n, (x, shape) in enumerate(zip(inputs, shapes, strict=True))]
    return tf.function(function, autograph=False, **options).get_concrete_function(*specs)


def graph_def(function, *inputs):
    return trace(function, inputs).graph.as_graph_def()


def assert_close(result, expected):
    expected = np.asarray(expected)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)


def imported(traced):
    names = [output.name for output in traced.outputs]
    model = opwire.from_tensorflow(traced.graph.as_graph_def(), names)
    assert list(model) == names
    return model


def feeds_of(inputs):
    return {f"in{n}": x for n, x in enumerate(inputs)}


def assert_same(traced, inputs, backend="numpy"):
    results = opwire.run(list(imported(traced).values()), feeds=feeds_of(inputs), backend=backend)
    for result, expected in zip(results, tf.nest.flatten(traced(*map(tf.constant, inputs))), strict=True):
        assert_close(result, expected)


def assert_same_gradients(traced, function, inputs):
    """Of each float output, for each float input. Where TensorFlow's is not finite, ours may be anything."""
    model, tensors = imported(traced), list(map(tf.constant, inputs))
    floats = {name: x for name, x in feeds_of(tensors).items() if x.dtype.is_floating}
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(floats)
        results = tf.nest.flatten(function(*tensors))
    random, compared = np.random.default_rng(0), 0
    for op, result in zip(model.values(), results, strict=True):
        if result.dtype not in (tf.float32, tf.float64):
            continue
        seed = random.normal(size=result.shape).astype(result.dtype.name)
        gradients = tape.gradient(result, floats, tf.constant(seed), unconnected_gradients="zero")
        ours = opwire.grad(op, [model.inputs[name] for name in floats], seed)
        for name, gradient in zip(floats, opwire.run(ours, feeds=feeds_of(inputs), backend="numpy"), strict=True):
            expected = tf.convert_to_tensor(gradients[name]).numpy()
            expected = np.where(np.isfinite(expected), expected, gradient)
            np.testing.assert_allclose(gradient, expected, 1e-4, 1e-5, strict=True, err_msg=f"{op!r} by {name}")
            compared += 1
    assert compared
