"""The forms that exporters write for a squeeze, a sum by index, a deviation and a ranking loss."""

import numpy as np
import pytest
from scipy import special

import opwire
from opwire import from_onnx
from tests.support.models import onnx_model, refusal_of

ZERO, ONE = np.array([0]), np.array([1])


def value_and_gradient(model, x, **feeds):
    imported = from_onnx(model)
    results = [imported["y"], opwire.grad(imported["y"], imported.inputs["x"])]
    return opwire.run(results, feeds={"x": x, **feeds}, backend="numpy")


@pytest.mark.parametrize("batch", [0, 1, 3])
def test_a_squeeze_without_axes_keeps_an_open_batch(batch):
    with pytest.warns(UserWarning, match="keeps the first axis"):
        y, _ = value_and_gradient(
            onnx_model("(float[N, 1, 2, 1] x) => (y)", "y = Squeeze(x)"), np.ones((batch, 1, 2, 1), np.float32)
        )
    assert y.shape == (batch, 2)


@pytest.mark.parametrize("shape", ["N, 2", "N, M, 1", "1, M"])
def test_a_squeeze_that_may_mean_an_open_axis_is_refused(shape):
    assert "sets the rank" in refusal_of(from_onnx, onnx_model(f"(float[{shape}] x) => (y)", "y = Squeeze(x)"))


GUARDED = """shape = Shape(x) size = Gather(shape, one) is_one = Equal(size, one)
    y = If<then_branch = a() => (s) { s = Squeeze(x, one) }, else_branch = b() => (t) { t = Identity(x) }>(is_one)"""


def guarded(body=GUARDED):
    return onnx_model("(float[N, M] x, float[N, M] other) => (y)", body, zero=ZERO, one=ONE)


def test_a_squeeze_that_is_guarded_by_its_size_needs_that_size():
    assert value_and_gradient(guarded(), [[2], [3]])[0].tolist() == [2, 3]
    with pytest.raises(opwire.OpwireError, match="Squeeze"):
        value_and_gradient(guarded(), [[2, 3]])


@pytest.mark.parametrize(
    ("old", "new"), [("Shape(x)", "Shape(other)"), ("(shape, one)", "(shape, zero)"), ("(size, one)", "(size, zero)")]
)
def test_a_squeeze_under_another_condition_is_refused(old, new):
    assert "must be a constant" in refusal_of(from_onnx, guarded(GUARDED.replace(old, new)))


def scattered(updates):
    body = f"""shape = Shape(base) zeros = ConstantOfShape(shape) first = Slice(base, zero, one) row = Shape(first)
        updates = {updates} placed = ScatterElements(zeros, ids, updates) y = Add(base, placed)"""
    model = onnx_model("(float[N] base, int64[E] ids, float[E] x) => (y)", body, 13, zero=ZERO, one=ONE)
    return [x.tolist() for x in value_and_gradient(model, [1, 2, 2], base=[10, 20], ids=[1, 0, 0])]


def test_an_index_add_adds_up_repeated_indices():
    assert scattered("Expand(x, row)") == [[14, 21], [1, 1, 1]]


def test_a_scatter_that_may_or_may_not_be_a_sum_overwrites_with_a_warning():
    with pytest.warns(UserWarning, match="'placed' does not add up repeated indices"):
        assert scattered("Identity(x)")[0] == [12, 21]


def test_a_deviation_of_0_has_a_gradient_of_0():
    body = """mean = ReduceMean(x, one) d = Sub(x, mean) squares = Mul(d, d) biased = ReduceMean(squares, one)
        variance = Mul(biased, correction) y = Sqrt(variance)"""
    model = onnx_model("(double[N, 2] x) => (y)", body, one=ONE, correction=np.array(2.0))
    y, gradient = value_and_gradient(model, x := [[3, 3], [1, 5]])
    np.testing.assert_allclose(y, np.std(x, 1, ddof=1, keepdims=True))
    np.testing.assert_allclose(gradient, [[0, 0], [-(0.5**0.5), 0.5**0.5]])


def test_the_log_of_a_sigmoid_is_finite():
    x = np.float32([-200, -90, 0, 30])
    y, gradient = value_and_gradient(onnx_model("(float[N] x) => (y)", "p = Sigmoid(x) y = Log(p)"), x)
    np.testing.assert_allclose([y, gradient], [special.log_expit(x), special.expit(-x)], rtol=1e-6)
