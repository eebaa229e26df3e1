import numpy as np
import scipy.linalg

import opwire as ow
from tests.support.references import Call, Reference, at

SQUARES = (1, 1), (3, 3), (2, 1, 2, 2), (0, 2, 2), (2, 0, 0)
MATRICES = (*SQUARES, (4, 2), (2, 2, 3), (2, 0))
SINGULAR = [at(x) for x in ([[1, 2], [2, 4]], [[0]], np.zeros((3, 3)), np.ones((3, 3)), np.eye(3, k=1))]
LAPACK = {"rtol": 1e-11, "atol": 1e-13}


def normal(shapes, *variants):
    """A call for each shape and each dict of arguments."""
    return lambda random: (Call(random.normal(size=shape), **each) for shape in shapes for each in variants or [{}])


def invertible(random, shape):
    return random.uniform(-1, 1, shape) + 3 * random.permutation(np.eye(shape[-1]))


def invertibles(random):
    return (Call(invertible(random, shape)) for shape in SQUARES)


def positive_definite(random):
    return (Call(x @ x.mT) for x in (invertible(random, shape) for shape in SQUARES))


def systems(*variants):
    def samples(random):
        for shape in SQUARES:
            for each in variants:
                a = random.uniform(-1, 1, shape) + 3 * np.eye(shape[-1])
                yield Call(a, random.normal(size=(*shape[:-1], 2)), **each)

    return samples


def least_squares(random):
    for shape in (3, 3), (5, 2), (2, 4), (2, 3, 2), (0, 2):
        for each in {}, {"l2_regularizer": 0.5}, {"l2_regularizer": 0.5, "fast": False}:
            yield Call(random.normal(size=shape), random.normal(size=(*shape[:-1], 2)), **each)


def new_diagonals(random):
    return (Call(random.normal(size=s), random.normal(size=(*s[:-2], min(s[-2:])))) for s in MATRICES)


def contractions(random):
    for a, b, a_axes, b_axes in [
        ((), (), [], []),
        ((2,), (3,), [], []),
        ((2, 3), (3, 1), [-1], [0]),
        ((2, 3, 2), (3, 2, 2), [2, 1], [1, 0]),
        ((2, 0), (0, 3), [1], [0]),
    ]:
        yield Call(random.normal(size=a), random.normal(size=b), a_axes, b_axes)


def equations(random):
    for equation, *shapes in [
        ("", ()),
        ("ji", (2, 3)),
        ("iij->j", (2, 2, 3)),
        ("ij,k->", (2, 3), (2,)),
        ("bij, bjk -> kbi", (2, 1, 3), (2, 3, 2)),
        ("i...j,...j", (2, 2, 1, 3), (2, 3)),
        ("ij,ij->i", (2, 1), (1, 3)),
        ("ii,ij,jk,k->i", (2, 2), (2, 3), (3, 2), (2,)),
        ("ij,jk", (2, 0), (0, 2)),
    ]:
        yield Call(equation, *(random.normal(size=shape) for shape in shapes))


def set_diagonal(x, diagonal):
    steps = np.arange(diagonal.shape[-1])
    x[..., steps, steps] = diagonal
    return x


def band(library, x, num_lower, num_upper):
    x = x if num_lower < 0 else library.triu(x, -num_lower)
    return x if num_upper < 0 else library.tril(x, num_upper)


def triangular_solve(a, b, lower=True, adjoint=False):
    return scipy.linalg.solve_triangular(a, b, int(adjoint), lower) if b.size else b


def torch_triangular_solve(torch, a, b, lower=True, adjoint=False):
    return torch.linalg.solve_triangular(a.mT if adjoint else a, b, upper=lower == adjoint)


def lstsq(a, b, l2_regularizer=0, fast=True):
    if a.ndim > 2:
        return np.stack([lstsq(*pair, l2_regularizer, fast) for pair in zip(a, b, strict=True)])
    penalty = np.sqrt(l2_regularizer * fast) * np.eye(a.shape[1])
    return np.linalg.lstsq(np.vstack([a, penalty]), np.vstack([b, np.zeros((a.shape[1], b.shape[1]))]))[0]


def lu(x):
    if not x.size:
        return x, np.zeros(x.shape[:-1], np.int32)
    order, lower, upper = scipy.linalg.lu(x, p_indices=True)
    return np.tril(lower, -1) + upper, np.argsort(order).astype(np.int32)


def svd(x, full_matrices=0, compute_uv=1):
    u, s, vt = np.linalg.svd(x, full_matrices)
    return (s, u, vt.mT) if compute_uv else s


def cofactors(x, relative=False):
    result = np.empty_like(x)
    for i, j in np.ndindex(x.shape[-2:]):
        result[..., i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(x, i, -2), j, -1))
    return result / np.linalg.det(x)[..., None, None] if relative else result


BANDS = [{"num_lower": lower, "num_upper": upper} for lower, upper in [(0, 0), (-1, 0), (1, -1), (9, 1)]]
FLAGS = [{"lower": lower, "adjoint": adjoint} for lower in (False, True) for adjoint in (False, True)]

REFERENCES = [
    Reference(
        ow.MatrixDiag,
        lambda x: x[..., None] * np.eye(x.shape[-1]),
        normal([(3,), (2, 1, 2), (2, 0)]),
        torch=lambda torch, x: x.diag_embed(),
    ),
    Reference(ow.MatrixDiagPart, np.linalg.diagonal, normal(MATRICES), torch=lambda torch, x: torch.linalg.diagonal(x)),
    Reference(
        ow.MatrixSetDiag, set_diagonal, new_diagonals, torch=lambda torch, x, d: x.diagonal_scatter(d, 0, -2, -1)
    ),
    Reference(
        ow.Diag,
        lambda x: np.diagflat(x).reshape(np.atleast_1d(x.squeeze()).shape * 2),
        normal([(), (3,), (2, 3), (1, 2), (3, 1), (1, 1), (0,)]),
        torch=lambda torch, x: x.diagflat().reshape(torch.atleast_1d(x.squeeze()).shape * 2),
    ),
    Reference(
        ow.DiagPart,
        lambda x: np.einsum("ii->i" if x.ndim == 2 else "ijij->ij", x),
        normal([(3, 3), (2, 3, 2, 3), (1, 3, 1, 3), (0, 0)]),
        torch=lambda torch, x: torch.einsum("ii->i" if x.ndim == 2 else "ijij->ij", x),
        refuses_empty=True,  # emptied along one axis, its example is not square
    ),
    Reference(ow.Trace, np.linalg.trace, normal(MATRICES), torch=lambda torch, x: torch.linalg.diagonal(x).sum(-1)),
    Reference(ow.MatrixBandPart, lambda x, **counts: band(np, x, **counts), normal(MATRICES[1:], *BANDS), torch=band),
    Reference(
        ow.Triu,
        np.triu,
        normal([(3,), (4, 2), (2, 2, 3), (0, 2)], {"k": 0}, {"k": 1}, {"k": -2}),
        torch=lambda torch, x, k: (x.expand(len(x), -1) if x.ndim == 1 else x).triu(k),
    ),
    Reference(
        ow.Cross,
        np.cross,
        lambda random: (Call(*random.normal(size=(2, *shape, 3))) for shape in [(), (2, 2), (0,)]),
        torch=lambda torch, a, b: torch.linalg.cross(a, b),
    ),
    Reference(
        ow.TensorMmul,
        lambda a, b, *axes: np.tensordot(a, b, axes),
        contractions,
        torch=lambda torch, a, b, *axes: torch.tensordot(a, b, axes),
    ),
    Reference(ow.Einsum, np.einsum, equations, torch=lambda torch, *call: torch.einsum(*call), atol=1e-14),
    Reference(
        ow.MatrixDeterminant,
        np.linalg.det,
        invertibles,
        torch=lambda torch, x: x.det(),  # its gradient is 0 at singular matrices, which test_linalg.py covers
        **LAPACK,
    ),
    Reference(
        ow.LogMatrixDeterminant,
        lambda x: np.linalg.slogdet(x).logabsdet,
        invertibles,
        torch=lambda torch, x: x.slogdet().logabsdet,
        **LAPACK,
    ),
    Reference(
        ow.MatrixCofactors,
        cofactors,
        lambda random: (Call(invertible(random, s), relative=flag) for s in SQUARES for flag in (False, True)),
        torch=lambda torch, x, relative: x.inverse().mT * (1 if relative else x.det()[..., None, None]),
        **LAPACK,
    ),
    Reference(ow.MatrixInverse, np.linalg.inv, invertibles, torch=lambda torch, x: x.inverse(), **LAPACK),
    Reference(
        ow.Solve,
        lambda a, b, adjoint: np.linalg.solve(a.mT if adjoint else a, b),
        systems({"adjoint": False}, {"adjoint": True}),
        torch=lambda torch, a, b, adjoint: torch.linalg.solve(a.mT if adjoint else a, b),
        **LAPACK,
    ),
    Reference(ow.TriangularSolve, triangular_solve, systems(*FLAGS), torch=torch_triangular_solve, **LAPACK),
    Reference(ow.Lstsq, lstsq, least_squares, edges=[at([[1, 2], [2, 4], [0, 0]], [[1], [0], [3]])], **LAPACK),
    Reference(
        ow.Cholesky, np.linalg.cholesky, positive_definite, torch=lambda torch, x: torch.linalg.cholesky(x), **LAPACK
    ),
    Reference(ow.Lu, lu, normal([*SQUARES[1:], (3, 6, 6)]), edges=SINGULAR, **LAPACK),
    Reference(
        ow.Qr,
        lambda x, full_matrices: np.linalg.qr(x, "complete" if full_matrices else "reduced"),
        normal(MATRICES, {"full_matrices": False}, {"full_matrices": True}),
        **LAPACK,
    ),
    Reference(ow.Svd, svd, normal(MATRICES, {}, {"full_matrices": 1}, {"compute_uv": 0}), edges=SINGULAR, **LAPACK),
]
