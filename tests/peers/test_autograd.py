from functools import partial

import numpy as np
import torch

import opwire as ow
from opwire import grad, run
from tests.support.references import each_reference

random = np.random.default_rng(5)


def test_core_ops_agree_with_pytorch_to_second_order(backend):
    ids, tuples = np.array([2, 0, -1, 2, 2]), np.array([[0, 1], [-1, 2], [0, 1], [3, 0], [4, -1]])
    kept, columns = torch.tensor(ids >= 0), np.array([[2], [0], [-1], [1], [1]])
    index = tuple(torch.tensor(tuples).T)
    sizes = torch.tensor([1, 1, 3, 1], dtype=torch.float64).sqrt()[:, None]
    pairs = [
        (
            lambda x: ow.UnsortedSegmentSqrtN(x, ids, 4),
            lambda x: x.new_zeros(4, 3).index_add(0, torch.tensor(ids)[kept], x[kept]) / sizes,
        ),
        (lambda x: ow.ScatterNd(tuples, x, (5, 3, 3)), lambda x: x.new_zeros(5, 3, 3).index_put(index, x, True)),
        (lambda x: ow.GatherNd(x, tuples), lambda x: x[index]),
        (lambda x: ow.GatherNd(x, columns, batch_dims=1), lambda x: x[torch.arange(5), columns[:, 0]]),
        (lambda x: ow.MergeAddOp(x, ow.Multiply(x, x), x), lambda x: x + x * x + x),
        (ow.Digamma, torch.digamma),
    ]
    for ours, theirs in pairs:
        x = random.uniform(0.5, 3, (5, 3))
        y = ours(x)
        first = grad(y * y * y, x)
        second = grad(first * first, x)
        tensor = torch.tensor(x, requires_grad=True)
        (expected_first,) = torch.autograd.grad((theirs(tensor) ** 3).sum(), tensor, create_graph=True)
        (expected_second,) = torch.autograd.grad((expected_first**2).sum(), tensor)
        rtol = 1e-8 if ours is ow.Digamma else 1e-13  # PyTorch's trigamma is good to about 1e-9
        np.testing.assert_allclose(run(first, backend=backend), expected_first.detach(), rtol=rtol)
        np.testing.assert_allclose(run(second, backend=backend), expected_second, rtol=rtol)


@each_reference(lambda reference: reference.torch and reference.op.schema["differentiable"])
def test_gradients_agree_with_pytorch_wherever_its_are_finite(reference):
    seeded, compared = np.random.default_rng(0), 0
    for call in (*reference.calls(), *reference.edges):
        instance, tensors = call.of(reference.op), {}
        arrays = reference.variables(instance)

        def as_tensor(array, tensors=tensors):
            return tensors.setdefault(id(array), torch.tensor(array, requires_grad=array.dtype.kind == "f"))

        theirs = call.of(partial(reference.torch, torch), as_tensor)
        for ours, y in zip(instance, [theirs] if torch.is_tensor(theirs) else theirs, strict=True):
            if not y.requires_grad:
                continue
            seed = seeded.normal(size=tuple(y.shape))
            wrt = [tensors[id(x)] for x in arrays]
            expected = torch.autograd.grad(y, wrt, torch.tensor(seed), retain_graph=True, materialize_grads=True)
            for got, wanted in zip(run(grad(ours, arrays, seed)), expected, strict=True):
                finite = wanted.isfinite().numpy()
                np.testing.assert_allclose(got[finite], wanted.numpy()[finite], rtol=1e-9, atol=1e-12)
                compared += finite.sum()
    assert compared
