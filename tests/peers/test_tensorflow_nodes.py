"""Each type of TensorFlow node that we import, against TensorFlow's own values and gradients."""

import inspect
from functools import cache

import numpy as np
import pytest
import tensorflow as tf

import opwire
from opwire_ops.importers.tensorflow.nodes import lowerings
from tests.support.models import refusal_of
from tests.support.tracing import assert_close, assert_same, assert_same_gradients, graph_def, imported, trace

raw = tf.raw_ops
random = np.random.default_rng(3)
X = random.uniform(0.5, 3, (5, 3)).astype(np.float32)
Y = random.normal(size=(5, 3)).astype(np.float32)
CUBE = random.normal(size=(2, 3, 4, 5))
WHOLE = np.array([[7, -7, 0], [-8, 9, 5], [1, -1, -6], [4, 4, -9], [2, -3, 8]], np.int32)
EDGES = np.array([np.nan, -np.inf, -1, 0, 2, np.inf], np.float32)
UNSORTED, SORTED = np.array([2, 0, -1, 2, 2], np.int32), np.array([0, 0, 2, 2, 3], np.int32)
ROWS = np.array([4, 0, 0, 3, 1])
TUPLES = np.array([[4, 0], [1, 2], [4, 0]])
KINKS = np.float32([[0, -1, 2], [0, 0, 0], [6, 0.5, 6], [2.5, -1, -3]])
LENGTHS = np.array([2, 0, 3, 0])
IMAGES = random.normal(size=(2, 3, 2, 3)).astype(np.float32)


def five_core_ops(table, tuples, bags, count):
    pooled = tf.math.unsorted_segment_sqrt_n(tf.gather_nd(table, tuples), bags, count)
    spread = tf.scatter_nd(tuples, tf.gather_nd(table, tuples), tf.shape(table, tf.int64))
    return tf.add_n([tf.math.digamma(table), spread, table]), pooled


@pytest.mark.parametrize("open_rows", [True, False])
def test_the_five_core_ops(open_rows, backend):
    inputs = X, ROWS[:, None], UNSORTED, np.array(4, np.int32)
    assert_same(trace(five_core_ops, inputs, open_rows), inputs, backend)


def test_one_import_serves_every_batch_size():
    count = np.array(3, np.int32)
    traced = trace(five_core_ops, (X, ROWS[:, None], UNSORTED, count))
    for size in (0, 1, 4):
        assert_same(traced, (X, ROWS[:size, None], UNSORTED[:size], count))


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def segments(data, unsorted, ordered):
    names = ["max", "min", "prod", "sum"]
    return [
        *(getattr(tf.math, f"segment_{name}")(data, ordered) for name in [*names, "mean"]),
        *(getattr(tf.math, f"unsorted_segment_{name}")(data, unsorted, 4) for name in names),
    ]


def counted_segments(data, ids):
    kinds = raw.SegmentMaxV2, raw.SegmentMinV2, raw.SegmentProdV2, raw.SegmentSumV2
    return [kind(data=data, segment_ids=ids, num_segments=6) for kind in kinds]


def sparse_segments(data, rows, ids):
    functions = tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n
    return [function(data, rows, ids, num_segments=count) for function in functions for count in (None, 6)]


def scatters(data, tuples, updates):
    functions = [getattr(tf, f"tensor_scatter_nd_{name}") for name in ("add", "sub", "max", "min")]
    last = tf.tensor_scatter_nd_update(data, tuples[1:], updates[1:])
    return [*(function(data, tuples, updates) for function in functions), last]


def reductions(x):
    functions = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod
    return [f(x, axes, keep) for f in functions for axes, keep in [(None, False), ([], False), (-1, True), (0, False)]]


def slices(x, i):
    return [
        x[1, ::-1, None, ..., 1:-1:2],
        x[..., -1],
        x[None, :, 9:0:-2, -9:2],
        x[:, -9::-1],
        x[i:, i, i::-i],
        x[::i, ..., None],
        tf.slice(x, [i, 0, 1, 0], [1, -1, 2, -1]),
    ]


def batched_gathers(x, indices):
    return [
        tf.gather(x, indices, axis=-1),
        tf.gather(x, indices, batch_dims=1),
        tf.gather(x, indices, axis=3, batch_dims=1),
        tf.gather(x, indices, axis=2, batch_dims=-1),
        tf.gather_nd(x, indices, batch_dims=1),
        raw.Gather(params=x[0], indices=indices),
    ]


def layouts(x):
    return [
        tf.reshape(x, [-1, tf.shape(x)[0]]),
        tf.transpose(tf.stack([x, x], -1), [2, 0, 1]),
        tf.concat([x, tf.zeros_like(x), raw.OnesLike(x=x), raw.ZerosLike(x=x)], -1),
        tf.squeeze(tf.expand_dims(x, -1), [2]),
        tf.broadcast_to(x, [2, tf.shape(x)[0], 3]),
        tf.tile(x, [2, 3]),
        tf.fill(tf.shape(x), x[0, 0]),
        tf.unstack(x, axis=1),
        tf.split(x, 3, 1),
        tf.split(x, [1, -1, 2]),
        tf.identity_n([x, tf.stop_gradient(x)]),
        raw.SparseToDense(sparse_indices=[0, 2], output_shape=[4], sparse_values=3.0, default_value=0.0),
        raw.DeepCopy(x=raw.Snapshot(input=tf.shape(x))),
        raw.ParallelDynamicStitch(indices=[[1, 0]], data=[tf.shape(x)]),
        raw.Rank(input=x),
        raw.Size(input=x),
        raw.PlaceholderWithDefault(input=[1, 2], shape=[2]),
    ]


def products(x, y):
    return [
        tf.matmul(x, y, transpose_a=True),
        tf.matmul(x[None], y[None], transpose_b=True),
        raw.BatchMatMul(x=x[None], y=y[None], adj_x=True),
        raw.BatchMatMulV3(x=x[None], y=y[None], Tout=tf.float32, adj_y=True),
        tf.tensordot(x, y, [[1], [1]]),
        tf.nn.bias_add(x, y[0]),
        tf.nn.bias_add(x[..., None, None], y[0], "NCHW"),
    ]


def logic(x, y):
    a, b = x > 1, y > 0
    return (
        a & b,
        a | b,
        ~a,
        tf.reduce_all(a, 1),
        tf.reduce_any(b, 0),
        tf.where(a, x, y),
        tf.compat.v1.where(a[:, 0], x, y),
    )


def bags_of_embeddings(table, entries):
    ids = tf.SparseTensor(entries, entries[:, 1], [4, 5])
    return [tf.nn.embedding_lookup_sparse(table, ids, None, combiner) for combiner in ("sum", "mean", "sqrtn")]


def pointwise(x):
    names = "Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor IsFinite IsInf IsNan LeakyRelu Relu Relu6"
    more = "Rint Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Square Tan Tanh"
    kinds = [getattr(raw, name) for name in f"{names} {more}".split()]
    return [kind(**{next(iter(inspect.signature(kind).parameters)): x}) for kind in kinds]


def inverse_functions(x):
    return tf.acos(x / 4), tf.asin(x / 4), tf.atanh(x / 4), tf.acosh(x + 1), tf.math.log1p(x), tf.atan2(x, -x[0])


def discarded_roots(x):
    return [tf.where(x > 0, function(x), 0) for function in (tf.sqrt, tf.math.rsqrt, tf.math.reciprocal)]


def clips(x, y):
    return [
        tf.clip_by_value(x, -1, 2),
        tf.clip_by_value(x, y, y + 1),
        tf.maximum(x, y),
        tf.minimum(x, y),
        tf.maximum(0.0, x),
        tf.clip_by_norm(x, 2, [1]),
        tf.math.l2_normalize(x, 1),
        tf.norm(x, axis=1),
        raw.ApproximateEqual(x=x, y=x * y),
    ]


def zeros_that_win(x, y):
    kinds = tf.math.divide_no_nan, tf.math.multiply_no_nan, tf.math.xdivy, tf.math.xlogy, tf.math.xlog1py
    return [kind(x, y) for kind in kinds]


def remainders(x, y):
    return x // y, x % y, raw.Mod(x=x, y=y), tf.truncatemod(x, y), tf.truncatediv(x, y), raw.Div(x=x, y=y)


def bits(x, y):
    kinds = [getattr(tf.bitwise, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")]
    shifts = [shift(x, y * 5) for shift in (tf.bitwise.left_shift, tf.bitwise.right_shift)]
    return [*(kind(x, y) for kind in kinds), *shifts, tf.bitwise.invert(x), tf.bitcast(x, tf.uint8), x ** abs(y)]


def running(x):
    options = [(-1, False, False), (0, True, False), (1, True, True)]
    return [function(x, *each) for function in (tf.cumsum, tf.math.cumprod) for each in options]


def copies(x, lengths):
    return [
        *(tf.pad(x, [[1, 0], [2, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
        tf.pad(x, [[1, lengths[0]], [0, 1]], constant_values=7.0),
        tf.reverse(x, [-1]),
        tf.roll(x, [lengths[0], -4], [0, 1]),
        tf.reverse_sequence(x, lengths, 1),
        tf.repeat(x, lengths, 0),
        tf.boolean_mask(x, lengths > 1),
        tf.boolean_mask(x, x[0] > 0, axis=1),
        tf.dynamic_stitch(tf.dynamic_partition(tf.range(5), lengths % 2, 2), tf.dynamic_partition(x, lengths % 2, 2)),
        tf.ensure_shape(x, [None, 3]),
        tf.debugging.check_numerics(x, "x"),
        tf.one_hot(lengths - 1, 2, 5.0, -1.0, axis=0),
        tf.sequence_mask(lengths),
        tf.shape_n([x, x[1:]]),
        tf.broadcast_dynamic_shape(tf.shape(x), [2, 1, 1]),
    ]


def counts(values, x):
    return [
        tf.math.bincount(values[:, 0], maxlength=3),
        tf.math.bincount(values, x, maxlength=3, axis=-1),
        tf.math.bincount(values, minlength=6, axis=-1, binary_output=True),
        raw.Bincount(arr=values, size=3, weights=x),
        tf.math.confusion_matrix(values[:, 0], values[:, 1]),
        tf.histogram_fixed_width(tf.range(-1, 12, dtype=tf.float32) / 10 + 0 * x[0, 0], [0.0, 1.0], 10),
    ]


def searches(x, targets):
    ordered = tf.sort(x)
    return [
        tf.argmax(x, 1),
        tf.argmin(x, targets[0], tf.int32),
        tf.argmax(x > 0),
        tf.math.in_top_k(targets, x, 1),
        tf.searchsorted(ordered, x[::-1]),
        tf.searchsorted(ordered, x[::-1], "right", tf.int64),
        raw.Bucketize(input=x, boundaries=[-1, 0, 0.5, 2]),
        raw.Bucketize(input=targets, boundaries=[0.5, 2]),
        raw.NthElement(input=x, n=1, reverse=True),
        raw.ListDiff(x=targets, y=targets[:1]),
        tf.math.invert_permutation(tf.argsort(targets, stable=True)),
    ]


def distinct(x):
    return [
        tf.unique(x),
        tf.unique_with_counts(x, tf.int64),
        raw.UniqueV2(x=x, axis=[0]),
        raw.UniqueWithCountsV2(x=x, axis=[0]),
    ]


def matrices(x, b):
    return [
        tf.linalg.cholesky(x + 4 * tf.eye(3, dtype=x.dtype)),
        tf.linalg.inv(x, adjoint=True),
        tf.linalg.det(x),
        tf.linalg.slogdet(-x),
        tf.linalg.solve(x, b, adjoint=True),
        tf.linalg.triangular_solve(x, b, lower=False),
        tf.linalg.band_part(b, 1, 0),
        tf.linalg.cross(x, x[::-1]),
        tf.einsum("bij,bik->kjb", x, b),
    ]


def factorizations(x, b):
    values, left, right = tf.linalg.svd(b)
    return [
        tf.linalg.lu(x),
        tf.linalg.qr(b),
        raw.MatrixSolveLs(matrix=b, rhs=x, l2_regularizer=0.5),
        tf.linalg.svd(x, compute_uv=False),
        tf.matmul(left * values[:, None], right, transpose_b=True),  # since the vectors' signs are not specified
        tf.linalg.slogdet(x * 1e-200),
        tf.linalg.slogdet(x * 0),
    ]


def diagonals(x):
    row, main = x[0], {"k": 0, "padding_value": 0.0}
    return [
        tf.linalg.diag(x),
        tf.linalg.diag(row, num_rows=4, padding_value=7.0),
        tf.linalg.diag_part(x),
        tf.linalg.set_diag(x, row),
        tf.linalg.tensor_diag_part(tf.linalg.tensor_diag(row)),
        raw.MatrixDiagPart(input=raw.MatrixSetDiag(input=raw.MatrixDiag(diagonal=row), diagonal=x[1])),
        raw.MatrixDiagV2(diagonal=row, num_rows=-1, num_cols=-1, **main),
        raw.MatrixDiagPartV2(input=raw.MatrixSetDiagV2(input=x, diagonal=row, k=0), **main),
    ]


def losses(logits, labels, classes):
    return [
        tf.nn.softmax_cross_entropy_with_logits(labels, logits),
        tf.nn.sparse_softmax_cross_entropy_with_logits(classes, logits),
        tf.nn.sigmoid_cross_entropy_with_logits(labels, logits),
        tf.nn.l2_loss(logits),
        tf.nn.log_softmax(logits),
        tf.reduce_logsumexp(logits, 1),
        tf.math.reduce_euclidean_norm(logits + 5, 1),
    ]


def batch_norms(x, scale, offset):
    given = {"x": x, "scale": scale, "offset": offset, "mean": X[0], "variance": X[1]}
    return [
        raw.FusedBatchNorm(**given, is_training=False)[0],
        raw.FusedBatchNormV2(**given, epsilon=0.01)[0],
        raw.FusedBatchNormV3(**given, data_format="NCHW")[0],
    ]


def running_statistics(x):
    given = {"x": x, "scale": X[0], "offset": X[1], "mean": X[2], "variance": X[3]}
    return [raw.FusedBatchNormV3(**given, exponential_avg_factor=factor)[1:3] for factor in (1.0, 0.25)]


def sparse_tensors(indices, values, dense):
    sparse = tf.SparseTensor(indices, values, [4, 5])
    filled = raw.SparseFillEmptyRows(indices=indices, values=values, dense_shape=[4, 5], default_value=dense[0, 0])
    reshaped = tf.sparse.reorder(tf.sparse.reshape(sparse, [2, -1, 2]))
    return [
        filled,
        reshaped.indices,
        tf.sparse.to_dense(reshaped, dense[0, 1]),
        tf.sparse.sparse_dense_matmul(sparse, dense),
        tf.sparse.sparse_dense_matmul(sparse, tf.transpose(dense[:4]), adjoint_a=True, adjoint_b=True),
        tf.sparse.add(sparse, tf.ones([4, 5]) * dense[:, 0]),
    ]


def ragged_means(table, ids, lengths, padded):
    bags = [tf.RaggedTensor.from_row_lengths(ids, lengths), tf.RaggedTensor.from_tensor(padded, padding=0)]
    means = [tf.reduce_mean(tf.nn.embedding_lookup(table, each), 1) for each in bags]
    weights = bags[0].with_values(table[:, :1])
    return [*means, tf.reduce_sum(tf.gather(table, bags[0]) * weights, 1)]


def ragged_tensors(values, lengths):
    rows = tf.RaggedTensor.from_row_lengths(values, lengths)
    nested = tf.RaggedTensor.from_row_splits(rows, tf.constant([0, 1, 1, 4], tf.int64))
    by_ids = tf.RaggedTensor.from_value_rowids(values, rows.value_rowids(), 6)
    sparse, ranges = nested.to_sparse(), tf.ragged.range(lengths, -1, -2)
    return [
        rows.to_tensor(),
        by_ids.to_tensor(values[0]),
        nested.to_tensor(7.0, shape=[2, None, 2, 3]),
        tf.gather(nested, [[2, 0], [1, 2]]).to_tensor(),
        [sparse.indices, sparse.values, sparse.dense_shape, ranges.values, ranges.row_splits],
        tf.ragged.range(0.5, tf.cast(lengths, tf.float32), 0.75).values,
        raw.RaggedFillEmptyRows(value_rowids=rows.value_rowids(), values=values[:, 0], nrows=5, default_value=9.0),
    ]


def branches(x):
    return [
        tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: x[1:] + 1),
        tf.cond(x[0, 0] < 0, lambda: x[0] ** 2, lambda: tf.math.log(x[0] - x[0])),
        tf.cond(tf.rank(x) + tf.shape(x)[1] == 5, lambda: -x, lambda: tf.random.normal([2])),
    ]


COMPARISONS = each(tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.equal, tf.not_equal, tf.maximum, tf.minimum)
UNARY = tf.exp, tf.sqrt, tf.square, tf.sigmoid, tf.negative, tf.norm, tf.math.log, tf.math.rsqrt, tf.math.reciprocal
CASES = {
    "segments": (segments, X, UNSORTED, SORTED),
    "segments of integers": (segments, WHOLE, UNSORTED, SORTED),
    "segments of nothing": (segments, X[:0], UNSORTED[:0], SORTED[:0]),
    "segments by ids of rank 2": (lambda x, i: tf.math.unsorted_segment_mean(x, i, 3), CUBE, WHOLE[:2] % 3),
    "sparse segments": (sparse_segments, X, ROWS, SORTED),
    "sparse segments of nothing": (sparse_segments, X, ROWS[:0], SORTED[:0]),
    "bags of embeddings": (bags_of_embeddings, X, np.stack([SORTED, ROWS], 1)),
    "scatters": (scatters, X, TUPLES, Y[0]),
    "a scatter of bools": (lambda i, u: tf.scatter_nd(i, u, [5, 3]), TUPLES, np.array([True, False, True])),
    "reductions": (reductions, Y),
    "reductions of integers": (reductions, WHOLE),
    "a reduction whose axes are fed": (lambda x, a: tf.reduce_sum(x, [a, 0]), CUBE, np.array(-2, np.int32)),
    "slices": (slices, CUBE, np.array(1, np.int32)),
    "batched gathers": (batched_gathers, CUBE, random.integers(0, 3, (2, 3, 2))),
    "layouts": (layouts, X),
    "products": (products, X, Y),
    "older sums": (lambda x, y: raw.Add(x=x, y=raw.AccumulateNV2(inputs=[x, y], shape=[None, 3])), X, Y),
    "logic": (logic, X, Y),
    "comparisons": (COMPARISONS, EDGES[:, None], EDGES),
    "arithmetic": (each(tf.add, tf.subtract, tf.multiply, tf.divide, tf.math.squared_difference), X, Y),
    "division by zero": (each(tf.math.divide_no_nan), X, np.maximum(Y, 0)),
    "integer division": (lambda a, b: (a // b, a % b, a / b, raw.Div(x=a, y=b)), WHOLE, np.array([2, -2, 3], np.int32)),
    "unary": (each(*UNARY, tf.math.lgamma), X),
    "activations": (each(tf.abs, tf.nn.relu, tf.nn.softplus, tf.nn.softmax, tf.math.l2_normalize), Y),
    "special": (each(tf.math.igamma, tf.math.igammac, lambda a, x: tf.math.zeta(a + 1, x)), X, X[0]),
    "more special": (lambda x: (tf.math.polygamma(2.0, x), tf.math.betainc(x, x + 1, x / 4)), X),
    "orderings": (lambda x: (tf.math.top_k(x, 2), tf.unique(tf.reshape(x, [-1]))), WHOLE),
    "casts": (lambda x: [tf.cast(x * 9, dtype) for dtype in ("int64", "bool", "float16", "bfloat16")], Y),
    "ranges": (lambda n, x: (tf.range(n, -3, -2), tf.range(0, x, 0.1)), np.array(4, np.int32), np.array(0.3, "f4")),
    "constants": (lambda x: [x + tf.constant(2.0, shape=[5, 3]), tf.constant([1.5, 2], tf.bfloat16)], X),
    "pointwise": (pointwise, KINKS),
    "inverse functions": (inverse_functions, X),
    "discarded roots": (discarded_roots, KINKS),
    "powers": (tf.pow, KINKS, np.float32([0, 2, 3])),
    "values on the bounds of clips": (clips, KINKS, KINKS[0]),
    "a clip as one node": (lambda x: raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0), KINKS),
    "zeros that win": (zeros_that_win, np.float32([[0], [2]]), np.float32([0, 0.5, 3])),
    "zeros that win at the edges": (zeros_that_win, EDGES[:, None], EDGES),
    "remainders of floats": (remainders, np.float32([[1], [-7.5], [0.3], [6]]), np.float32([0.1, -2, 3])),
    "a remainder": (tf.math.floormod, Y * 9, X),
    "bits": (bits, WHOLE, WHOLE[::-1]),
    "running totals": (running, Y),
    "copies": (copies, Y, np.int32([2, 0, 3, 1, 2])),
    "spaced values": (lambda x: (tf.linspace(x[0], x[1], 4), raw.LinSpace(start=x[0, 0], stop=x[0, 1], num=5)), Y),
    "an empty batch": (lambda x: [tf.reshape(x, [size, -1]) for size in (0, tf.shape(x)[0])], CUBE[:0]),
    "counts": (counts, WHOLE % 5, X),
    "searches": (searches, KINKS, np.int32([1, 2, 0, 3])),
    "distinct floats": (distinct, np.float32([np.nan, -0.0, 2, np.nan, 0, np.inf, 2])),
    "distinct integers": (distinct, UNSORTED),
    "masked segments": (segments, np.float32([-np.inf, np.inf, 1, -np.inf, -np.inf]), UNSORTED, SORTED),
    "tied segments": (segments, np.float32([1, 1, 0, 1, 0]), UNSORTED, SORTED),
    "tied reductions": (reductions, KINKS),
    "matrices": (matrices, CUBE[:, :, :3, 0], CUBE[:, :, 0, :2]),
    "factorizations": (factorizations, CUBE[:, :, :3, 0], CUBE[:, :, 0, :2]),
    "diagonals": (diagonals, Y),
    "losses": (losses, KINKS, np.float32([[0, 1, 0], [0, 0, 0], [0.5, 0.25, 0.25], [1, 1, 0]]), np.int32([2, 0, 1, 1])),
    "batch normalization": (batch_norms, IMAGES, X[0], Y[0]),
    "running statistics": (running_statistics, IMAGES),
    "sparse tensors": (sparse_tensors, np.int64([[2, 4], [0, 3], [2, 1], [0, 0], [3, 3]]), Y[:, 0], X),
    "ragged means": (ragged_means, Y, ROWS, LENGTHS, np.int64([[3, 1, 0], [0, 0, 0], [2, 0, 4]])),
    "ragged tensors": (ragged_tensors, Y, LENGTHS),
    "branches": (branches, np.float32([[-1, 2, 3], [4, 5, 6]])),
    "the other branches": (branches, np.float32([[1, 2, 3], [4, 5, 6]])),
}
DIFFERENTIABLE = [
    *("segments", "masked segments", "tied segments", "sparse segments", "bags of embeddings", "scatters"),
    *("reductions", "tied reductions", "running totals", "slices", "batched gathers", "layouts", "copies", "logic"),
    *("arithmetic", "division by zero", "zeros that win", "a remainder", "powers", "unary", "activations", "pointwise"),
    *("inverse functions", "discarded roots", "values on the bounds of clips", "a clip as one node"),
    *("products", "matrices", "diagonals", "losses", "batch normalization", "sparse tensors", "ragged means"),
    *("ragged tensors", "branches", "the other branches"),
]


@cache
def traced_case(name, open_rows):
    function, *inputs = CASES[name]
    return trace(function, inputs, open_rows)


@pytest.mark.parametrize("open_rows", [True, False], ids=["open", "fixed"])
@pytest.mark.parametrize("name", CASES)
def test_against_tensorflow(name, open_rows):
    assert_same(traced_case(name, open_rows), CASES[name][1:])


@pytest.mark.parametrize("data", [X, WHOLE])
def test_the_segment_reductions_that_only_xla_runs(data):
    assert_same(trace(counted_segments, (data, SORTED), jit_compile=True), (data, SORTED))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_against_tensorflow(name):
    function, *inputs = CASES[name]
    assert_same_gradients(traced_case(name, True), function, inputs)


def test_a_norm_in_parts_has_a_gradient_at_a_row_of_zeros():
    model = imported(trace(lambda x: tf.sqrt(tf.reduce_sum(x * x, 1)), [X]))
    gradient = opwire.grad(model["Identity:0"], model.inputs["in0"])
    assert_close(opwire.run(gradient, feeds={"in0": [[0, 0, 0], [3, 0, 4]]}), np.float32([[0, 0, 0], [0.6, 0, 0.8]]))


def test_the_cases_use_every_node_that_we_import():
    graphs = [
        *(traced_case(name, True).graph.as_graph_def() for name in CASES),
        graph_def(counted_segments, X, SORTED),
        graph_def(five_core_ops, X, ROWS[:, None], UNSORTED, np.array(4, np.int32)),
    ]
    used = {node.op for graph in graphs for node in graph.node}
    of_variables = {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"}  # with the SavedModels
    assert set(lowerings()) - used == of_variables


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.linalg.diag_part(x, k=1), "only imported for the main diagonal"),
        (lambda x: raw.UniqueV2(x=x, axis=[0]), "only imported for a vector"),
        (lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: x[0]), "its branches give ranks 2 and 1"),
        (lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: tf.random.normal([2, 3])), "types: RandomStandardNormal"),
        (lambda x: tf.cast(x, tf.complex64), "dtype complex64 is not one of"),
        (lambda x: raw.Cast(x=x, DstT=tf.bfloat16, Truncate=True), "Truncate is set"),
        (lambda x: raw.GatherNd(params=x, indices=[[0]], bad_indices_policy="IGNORE"), "always an error"),
        (lambda x: tf.transpose(x, tf.cast(x[0, :2], tf.int32)), "perm must be a constant"),
        (lambda x: tf.squeeze(x), "sets the rank"),
    ],
)
def test_a_variant_that_we_cannot_match_is_refused(function, message):
    assert message in refusal_of(opwire.from_tensorflow, graph_def(function, X), ["Identity"])
