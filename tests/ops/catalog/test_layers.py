import tracemalloc

import mpmath
import numpy as np
import pytest
from scipy import special

import opwire as ow
from opwire import build, grad, run
from opwire_ops.core import dtypes

X = np.arange(12.0).reshape(2, 3, 2) ** 2
THREE = np.array([1.0, 2.0, 4.0])


def test_a_masked_logit_has_no_share_and_no_gradient():
    x, seed = np.array([1, -np.inf, 1], np.float32), np.array([1, 5, 3], np.float32)
    assert run(ow.Softmax(x)).tolist() == [0.5, 0, 0.5]
    assert run(grad(ow.Softmax(x), x, seed)).tolist() == [-0.5, 0, 0.5]
    assert np.isfinite(run(grad(grad(ow.Softmax(x), x, seed), x, seed))).all()
    for row in [-np.inf, -np.inf], [np.nan, 1], [np.inf, 1]:
        assert np.isnan(run([ow.Softmax(row), ow.LogSoftmax(row)])).all()


def test_log_softmax_keeps_its_digits_beside_a_dominant_logit():
    x = [1e6, 1e6 - 40, -1e6]
    with mpmath.workdps(60):
        expected = [float(each - mpmath.log(sum(map(mpmath.exp, x)))) for each in x]
    np.testing.assert_allclose(run(ow.LogSoftmax(x)), expected, rtol=1e-15)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_over_several_blocks(axis):
    x = np.random.default_rng(0).normal(size=(70, 40, 30))
    np.testing.assert_allclose(run(ow.Softmax(x, axis)), special.softmax(x, axis), rtol=1e-13)
    np.testing.assert_allclose(run(ow.LogSoftmax(x, axis)), special.log_softmax(x, axis), rtol=1e-13)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("shape", [(2**18,), (1, 2**18), (2**18, 1), (512, 512)])
def test_softmax_declares_its_working_memory(shape, dtype):
    x = np.zeros(shape, dtypes.NUMPY[dtype])
    sparse = ow.SparseSoftmaxCrossEntropyLossWithLogits(np.zeros(shape[:-1], np.int8), x)
    for op in ow.Softmax(x, 0), ow.LogSoftmax(x, 0), ow.LogSoftmax(x), sparse:
        tracemalloc.start()
        try:
            (result,) = op._compute(*op.input_arguments)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak <= result.nbytes + op._scratch(result.size, *op.input_arguments) + 2**18


def test_equal_values_standardize_to_zero_and_nan_propagates():
    x = np.array([[0.1, 0.1, 0.1], [1e9 + 1, 1e9 + 2, 1e9 + 3], [1, np.nan, 2]])
    expected = [[0, 0, 0], [-(1.5**0.5), 0, 1.5**0.5], [np.nan] * 3]
    np.testing.assert_allclose(run(ow.Standardize(x)), expected, rtol=1e-15)
    assert run(grad(ow.Standardize(x) * THREE, x))[0].tolist() == [0, 0, 0]


def test_attention_hides_a_masked_key_however_large_unless_all_are_masked():
    queries, keys, values = [[[1]]] * 2, [[[1e12, 0, 0]], [[0, 0, 0]]], [[[9, 2, 4]]] * 2
    result = run(ow.DotProductAttention(queries, keys, values, [[0, 1, 1], [0, 0, 0]]))
    assert result.ravel().tolist() == [3, 5]


def test_batchnorms_flags_say_which_inputs_follow():
    for flags, given in ([0, 0], []), ([1, 0], ["gamma"]), ([0, 1], ["beta"]), ([1, 1], ["gamma", "beta"]):
        op = build("batchnorm", [X] + [THREE] * (2 + len(given)), i_args=[*flags, 1], t_args=[0.5])
        assert [name for name in ("gamma", "beta") if getattr(op, name) is not None] == given
        assert (op.axes, op.epsilon, op.i_args) == ((1,), 0.5, [*flags, 1])
    with pytest.raises(ow.InvalidArgument, match="batchnorm: beta is missing"):
        build("batchnorm", [X, THREE, THREE, THREE], i_args=[1, 1])


def test_nd4js_descriptors():
    pairs = [
        (build("softmax", [X], i_args=[1]), ow.Softmax(X, axis=1)),
        (build("standardize", [X, [0, 1]]), ow.Standardize(X, axes=[0, 1])),
        (build("layer_norm", [X, THREE], i_args=[1, 2]), ow.Standardize(X, [1, 2]) * THREE[:, None]),
        (build("bias_add", [X, THREE], b_args=[True]), ow.Add(X, THREE[:, None])),
        (build("xw_plus_b", [X[0], X[1], THREE], i_args=[1]), ow.Add(X[0] @ X[1].T, THREE)),
        (build("dot_product_attention", [X, X, X], i_args=[0, 1])[1], ow.Softmax(X.mT @ X, 1)),
    ]
    for sent, meant in pairs:
        np.testing.assert_array_equal(run(sent), run(meant))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ow.Softmax(X, 3), "softmax: axis 3 is out of range for rank 3"),
        (ow.Standardize(X, [1, 1]), r"standardize: axes \[1, 1\] name an axis twice"),
        (ow.BiasAdd(X, [1]), r"biasadd: bias has shape \[1\], expected \[2\]"),
        (ow.LayerNorm(THREE, THREE), r"layer_norm: x has shape \[3\], expected rank 2"),
        (ow.LayerNorm(X, THREE, [1]), r"layer_norm: bias has shape \[1\], expected \[3\]"),
        (ow.BatchNorm(X, THREE, THREE, axes=[0, 1]), r"batchnorm: mean has shape \[3\], expected \[2, 3, 1\]"),
        (ow.XwPlusB(X[0], X[0], THREE), r"xw_plus_b: w has shape \[3, 2\], expected \[2, \?\]"),
        (ow.DotProductAttention(X[0], X[0], X[0]), r"queries has shape \[3, 2\], expected rank 3"),
        (ow.DotProductAttention(X, X, X[:1]), r"values has shape \[1, 3, 2\], expected \[2, \?, 2\]"),
        (ow.DotProductAttention(X, X, X, [[1, 1]]), r"mask has shape \[1, 2\], expected \[2, 2\]"),
    ],
)
def test_refusals(op, message):
    with pytest.raises(ow.OpwireError, match=message):
        run(op)
