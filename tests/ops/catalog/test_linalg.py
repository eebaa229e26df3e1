import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import threadpool_limits

import opwire as ow
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.graph.graph import Graph
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan
from tests.support.references import reference_of
from tests.support.samples import assert_same, outputs

OF_ONE_MATRIX = [ow.MatrixDeterminant, ow.LogMatrixDeterminant, ow.MatrixCofactors, ow.MatrixInverse]
OF_ONE_MATRIX += [ow.Cholesky, ow.Lu, ow.Qr, ow.Svd]
SYSTEMS = [ow.Solve, ow.TriangularSolve, ow.Lstsq]
every_lapack_op = pytest.mark.parametrize("op", OF_ONE_MATRIX + SYSTEMS)


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """As in a server. On a busy machine, BLAS's threads spend seconds waiting for each other."""
    with threadpool_limits(1, "blas"):
        yield


def applied(op, x):
    return op(x, np.ones_like(x[..., :1])) if op in SYSTEMS else op(x)


def run_within(op, seconds=60, memory=2**40):
    with Lease(Budget(memory)) as lease:
        return execute(Plan(Graph(list(op)), backend="numpy"), lease, Deadline(seconds))


@every_lapack_op
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch(op, bad):
    good = np.array([[4.0, 2.0], [2.0, 10.0]])
    batch = np.stack([good, [[4, 2], [bad, 10]], good])
    for got, alone in zip(outputs(applied(op, batch)), outputs(applied(op, good)), strict=True):
        assert_same(got[::2], np.stack([alone, alone]))
        assert got.dtype.kind == "i" or np.isnan(got[1]).all()


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ow.MatrixInverse, r"matrix_inverse: x\[2, 2999\] is singular"),
        (ow.Solve, r"solve: a\[2, 2999\] is singular"),
        (ow.TriangularSolve, r"a\[2, 2999\] is singular: it has a zero on its diagonal"),
        (ow.Cholesky, r"x\[2, 2999\] is not positive definite"),
    ],
)
def test_the_error_names_the_matrix_in_its_batch(op, message):
    x = np.tile(np.eye(2), (4, 3000, 1, 1))
    x[2:, -1, 1, 1] = 0
    with pytest.raises(ow.InvalidArgument, match=message):
        ow.run(applied(op, x))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ow.Cholesky([[4, 0], [1, 4]]), r"x is not symmetric: it has 0.0 at \[0, 1\] and 1.0 at \[1, 0\]"),
        (ow.MatrixInverse([[1, 2]]), r"x has shape \[1, 2\], expected square"),
        (ow.Solve(np.eye(2), np.ones((3, 1))), r"b has shape \[3, 1\], expected \[2, \?\] for a of shape \[2, 2\]"),
        (ow.Solve(np.eye(2), np.ones(2)), r"b has shape \[2\], expected rank 2"),
        (ow.Lstsq([[1]], [[1]], -1), "l2_regularizer = -1.0 is negative"),
        (ow.Lu([[1]], "int8"), "dtype is int8, expected int32 or int64"),
        (ow.DiagPart(np.ones((2, 2, 2))), "two halves"),
        (ow.MatrixSetDiag(np.eye(2), [1]), r"diagonal has shape \[1\], expected \[2\]"),
        (ow.Cross([1, 2, 3, 4], [1, 2, 3, 4]), r"a has shape \[4\], expected \[3\]"),
        (ow.TensorMmul([1], [1, 2], [0], [0]), "axis 0 of a has size 1, but axis 0 of b has size 2"),
        (ow.TensorMmul([1], [1], [0], [1]), "b_axes: axis 1 is out of range"),
        (ow.TensorMmul([1], [1], [0], []), "must have one length"),
        (ow.Einsum("i,j", [1]), r"2 term\(s\), but there are 1 input"),
        (ow.Einsum("i1", [1]), "the term 'i1'"),
        (ow.Einsum("......", [1]), "at most one '...'"),
        (ow.Einsum("i->ii", [1]), "'i' in its output twice"),
        (ow.Einsum("i->j", [1]), "'j' in its output but in no input"),
        (ow.Einsum("...->", [1]), "needs '...' after '->'"),
        (ow.Einsum("ij", [1]), r"inputs\[0\] has shape \[1\], which does not fit 'ij'"),
        (ow.Einsum("ii", [[1, 2]]), "one size for 'i'"),
        (ow.Einsum("i,i", [1, 2], [1, 2, 3]), r"'i' has size 2 in inputs\[0\] but 3 in inputs\[1\]"),
        (ow.Einsum("," * 32, *[1] * 33), "at most 32"),
    ],
)
def test_refusals(op, message):
    with pytest.raises(ow.OpwireError, match=f"{op.op_name}: .*{message}"):
        ow.run(op)


def test_determinants_are_exact_on_a_diagonal_and_survive_its_partial_products():
    assert ow.run(ow.MatrixDeterminant(np.diag([2, 4, 3]))) == 24
    assert ow.run(ow.MatrixDeterminant(np.diag(2.0 ** np.array([900, 900, -900, -899])))) == 2
    assert ow.run(ow.LogMatrixDeterminant(-1e200 * np.eye(3))) == pytest.approx(600 * np.log(10))


def test_a_singular_matrix_has_a_log_determinant_of_minus_infinity_and_spares_the_other_gradients():
    x = np.array([[[1.0, 2.0], [2.0, 4.0]], [[2.0, 0.0], [0.0, -4.0]]])
    y = ow.LogMatrixDeterminant(x)
    value, gradient = ow.run([y, ow.grad(y, x)])
    np.testing.assert_allclose(value, [-np.inf, np.log(8)])
    assert gradient[1].tolist() == [[0.5, 0], [0, -0.25]]


def test_the_gradient_of_a_determinant_is_the_cofactors_at_any_rank():
    x = np.random.default_rng(0).integers(-1, 2, (300, 3, 3)).astype(float)
    x[0] = 0
    assert set(np.linalg.matrix_rank(x)) == {0, 1, 2, 3}
    np.testing.assert_allclose(ow.run(ow.MatrixDeterminant(x)), np.linalg.det(x), atol=1e-13)
    by_minors = reference_of(ow.MatrixCofactors).function(x)
    np.testing.assert_allclose(ow.run(ow.grad(ow.MatrixDeterminant(x), x)), by_minors, atol=1e-13)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("adjoint", [False, True])
def test_a_large_triangle_is_solved_without_reading_the_other(lower, adjoint):
    random = np.random.default_rng(1)
    a, b = random.normal(size=(151, 151)) + 20 * np.eye(151), random.normal(size=(151, 3))
    expected = scipy.linalg.solve_triangular(a, b, int(adjoint), lower)
    a[(0, -1) if lower else (-1, 0)] = np.nan
    np.testing.assert_allclose(ow.run(ow.TriangularSolve(a, b, lower, adjoint)), expected, atol=1e-14)


@pytest.mark.parametrize("shape", [(2, 700, 100), (100, 700)])
def test_large_oblong_matrices_are_factored_as_small_ones_are(shape):
    x = np.random.default_rng(3).normal(size=shape)
    np.testing.assert_allclose(ow.run(ow.Svd(x, compute_uv=0)), np.linalg.svdvals(x), rtol=1e-12)
    for mode in "reduced", "complete":
        for got, expected in zip(outputs(ow.Qr(x, mode == "complete")), np.linalg.qr(x, mode), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-11, strict=True)


def test_random_equations_give_numpys_integers():
    random = np.random.default_rng(2)
    for _ in range(200):
        sizes = dict(zip("abcDE", random.integers(1, 4, 5), strict=True))
        terms = ["".join(random.choice(list(sizes), random.integers(4))) for _ in range(random.integers(1, 5))]
        shapes = [[1 if term[0] == label and len(term) == 3 else sizes[label] for label in term] for term in terms]
        inputs = [random.integers(-128, 128, shape, np.int8) for shape in shapes]
        used = random.permutation(sorted(set("".join(terms))))
        equation = ",".join(terms) + random.choice(["", "->" + "".join(used[: random.integers(4)])])
        assert_same(ow.run(ow.Einsum(equation, *inputs)), np.asarray(np.einsum(equation, *inputs)))


def test_einsum_multiplies_in_an_order_that_stays_small():
    x = np.ones(100_000)
    assert run_within(ow.Einsum("i,j,i,j", x, x, x, x), memory=2**24) == [1e10]


def test_work_that_cannot_end_in_time_or_fit_in_memory_is_not_started():
    x = np.zeros((4000, 4000), np.int8)
    for op in [applied(op, x) for op in OF_ONE_MATRIX + SYSTEMS if op is not ow.TriangularSolve] + [
        ow.TriangularSolve(x, x),
        ow.Einsum("ij,jk", x, x),
        ow.TensorMmul(x, x, 0, 0),
    ]:
        with pytest.raises(ow.DeadlineExceeded, match="it needs about"):
            run_within(op, seconds=0.5)
    column = np.zeros((100_000, 1))
    for op in ow.Svd(column, 1), ow.Qr(column, True), ow.Diag(column), ow.Einsum("ia,jb", column, column):
        with pytest.raises(ow.TooLarge):
            run_within(op, memory=2**30)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_working_memory_is_declared(dtype):
    x = ow.run(ow.Cast(np.eye(200) + 1, dtype))
    others = [ow.Triu(x), ow.MatrixBandPart(x, 1, 1), ow.Einsum("ij,kj,ik->ki", x, x, x), ow.MatrixCofactors(x * 0)]
    for op in [applied(op, x) for op in OF_ONE_MATRIX + SYSTEMS] + others:
        results = outputs(op)
        declared = op._scratch(results[0].size, *(each for each in op.input_arguments if isinstance(each, np.ndarray)))
        tracemalloc.start()
        outputs(op)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < declared + sum(result.nbytes for result in results) + 2**16, op.op_name


@pytest.mark.parametrize(
    ("name", "more_inputs", "arguments", "fields"),
    [
        ("tensordot", [[1]], {"i_args": [1, 1, 1, 0], "b_args": [False] * 3}, {"a_axes": (1,), "b_axes": (0,)}),
        ("svd", [], {"i_args": [1, 0, 16]}, {"full_matrices": 1, "compute_uv": 0}),
        ("svd", [], {"i_args": [16], "b_args": [True, False]}, {"full_matrices": 1, "compute_uv": 0}),
        ("lu", [], {"i_args": [10]}, {"dtype": "int64"}),
        ("band_part", [], {"i_args": [-1, 0]}, {"num_lower": -1, "num_upper": 0}),
        ("band_part", [-1, 0], {}, {"num_lower": -1, "num_upper": 0}),
        ("solve", [[[1]], True], {}, {"adjoint": True}),
        ("triangular_solve", [[[1]], False, True], {}, {"lower": False, "adjoint": True}),
        ("triangular_solve", [[[1]]], {"b_args": [False]}, {"lower": False, "adjoint": False}),
        ("MatrixSolveLs", [[[1]]], {"t_args": [0.5], "b_args": [False]}, {"l2_regularizer": 0.5, "fast": False}),
    ],
)
def test_nd4js_descriptors(name, more_inputs, arguments, fields):
    op = ow.build(name, [[[2]], *more_inputs], **arguments)
    assert fields.items() <= op.properties.items()
    ow.run(op)


def test_diag_takes_an_open_column_but_no_other_open_matrix():
    assert ow.Diag(ow.Placeholder("x", "float32", (None, 1))).shape == (None, None)
    with pytest.raises(ow.InvalidArgument, match="sets the rank"):
        ow.Diag(ow.Placeholder("x", "float32", (None, 3))).infer()
