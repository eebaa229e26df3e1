"""Whole models from both of PyTorch's exporters, with open batches, against its values and its gradients."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import opwire
from opwire_ops.graph.graph import Graph

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "torchscript"]),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def exported(module, example, open_axes, dynamo, folder, **options):
    """The module's ONNX model. `example` has its inputs by name, and `open_axes` the axes of each that stay open."""
    if dynamo:
        options["dynamic_shapes"] = [
            dict.fromkeys(open_axes.get(name, ()), torch.export.Dim.DYNAMIC) for name in example
        ]
    else:
        options["dynamic_axes"] = {name: list(axes) for name, axes in open_axes.items()}
    path, arguments = folder / "model.onnx", tuple(example.values())
    torch.onnx.export(
        module.eval(), arguments, path, input_names=list(example), dynamo=dynamo, verbose=False, **options
    )
    return path


def weights_in(output, module):
    """Each parameter that the graph has as it is or transposed, with that array and how to lay its gradient out."""
    arrays = [x for x in Graph([output]).leaves.values() if isinstance(x, np.ndarray) and x.ndim]
    return [
        (parameter, array, layout)
        for parameter in module.parameters()
        for array in arrays
        for layout in (np.asarray, np.transpose)[: parameter.dim()]
        if np.array_equal(array, layout(parameter.detach().numpy()))
    ]


def assert_like_pytorch(path, module, *batches):
    """Compare the output, and its gradients for every float input and every parameter."""
    model = opwire.from_onnx(path)
    (output,) = model.values()
    inputs = [name for name, x in model.inputs.items() if x.dtype == "float32"]
    weights = weights_in(output, module)
    assert {id(parameter) for parameter, _, _ in weights} == set(map(id, module.parameters()))
    seed = opwire.Placeholder("seed", "float32", output.infer()[0].shape)
    gradients = opwire.grad(output, [*map(model.inputs.get, inputs), *(array for _, array, _ in weights)], seed)
    for batch in batches:
        leaves = [batch[name].requires_grad_() for name in inputs] + [parameter for parameter, _, _ in weights]
        expected = module(*batch.values())
        feeds = batch | {"seed": torch.randn(expected.shape)}
        layouts = [np.asarray] * len(inputs) + [layout for _, _, layout in weights]
        slopes = torch.autograd.grad(expected, leaves, feeds["seed"])
        wanted = [expected.detach().numpy(), *(layout(x.numpy()) for layout, x in zip(layouts, slopes, strict=True))]
        for result, truth in zip(opwire.run([output, *gradients], feeds=feeds, backend="numpy"), wanted, strict=True):
            np.testing.assert_allclose(result, truth, rtol=1e-4, atol=1e-5, equal_nan=False, strict=True)
    return output


class Dlrm(nn.Module):
    """A bag of each mode and a weighted one, their dot products with the dense features, and a clipped score."""

    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(20, 4, mode=mode) for mode in ("sum", "mean", "max"))
        self.weighted = nn.EmbeddingBag(20, 4, mode="sum")
        self.bottom, self.top = nn.Sequential(nn.Linear(3, 4), nn.ReLU()), nn.Linear(4 + 10, 1)
        self.register_buffer("pairs", torch.tril_indices(5, 5, -1))
        with torch.no_grad():
            self.bags[2].weight[0] = 0

    def forward(self, dense, ids, offsets, weights):
        own = self.bottom(dense.clamp(-1, 1))
        pooled = [*(bag(ids, offsets) for bag in self.bags), self.weighted(ids, offsets, weights)]
        features = torch.stack([own, *pooled], 1)
        products = torch.bmm(features, features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return torch.sigmoid(self.top(torch.cat([own, products], 1)))


def bags_of(sizes):
    """The first bag that has ids has a weight of 0, and some dense features lie on the bounds of their clip."""
    ids, weights, dense = torch.randint(20, (sum(sizes),)), torch.rand(sum(sizes)), torch.randn(len(sizes), 3)
    weights[: next(filter(None, sizes), 0)] = 0
    dense[0] = torch.tensor([-1, 1, 0])
    return {"dense": dense, "ids": ids, "offsets": torch.tensor([0, *sizes[:-1]]).cumsum(0), "weights": weights}


def test_a_dlrm(dynamo, tmp_path):
    module, example = Dlrm(), bags_of([2, 1, 4])
    path = exported(module, example, dict.fromkeys(example, (0,)), dynamo, tmp_path)
    batches = map(bags_of, [[0, 3, 0, 0, 30, 1, 0], [2, 2], [1], [0, 0]])
    output = assert_like_pytorch(path, module, *batches)
    # A plan pools straight from a table if nothing else reads the gathered rows.
    nodes = Graph([output]).nodes
    for kind in (opwire.UnsortedSegmentMean, opwire.UnsortedSegmentMax):
        (pool,) = [node for node in nodes if type(node) is kind]
        assert isinstance(pool.data, opwire.Gather)
        assert [node for node in nodes if any(x is pool.data for x in node.input_arguments)] == [pool]


class OtherBags(nn.Module):
    """The other forms of a bag: a last offset, a matrix of ids and, which the older exporter refuses, a padding id."""

    def __init__(self, padded):
        super().__init__()
        self.closed = nn.EmbeddingBag(20, 4, include_last_offset=True)
        self.square = nn.EmbeddingBag(20, 4, mode="max")
        self.padded = nn.ModuleList(
            nn.EmbeddingBag(20, 4, mode=x, padding_idx=3) for x in ("sum", "mean", "max") * padded
        )

    def forward(self, ids, offsets, matrix):
        padded = (bag(ids, offsets[:-1]) for bag in self.padded)
        return torch.cat([self.closed(ids, offsets), self.square(matrix), *padded], 1)


@pytest.mark.parametrize("is_open", [True, False], ids=["open", "fixed"])
def test_the_other_forms_of_a_bag(dynamo, tmp_path, is_open):
    def batch(ids, offsets):
        return {
            "ids": torch.tensor(ids),
            "offsets": torch.tensor(offsets),
            "matrix": torch.randint(20, (len(offsets) - 1, 3)),
        }

    module, example = OtherBags(padded=dynamo), batch([1, 3, 3, 5, 7], [0, 2, 3, 5])
    # The newer exporter leaves branches on constants in its loops, unless it optimizes them.
    path = exported(module, example, dict.fromkeys(example, (0,) * is_open), dynamo, tmp_path, optimize=is_open)
    batches = [batch([3, 3, 8, 3, 9], [0, 2, 2, 5]), *[batch([4, 3], [0, 0, 1, 2, 2])] * is_open]
    assert_like_pytorch(path, module, *batches)


class FactorisationMachine(nn.Module):
    def __init__(self):
        super().__init__()
        self.factors, self.linear = nn.Embedding(97, 8), nn.Embedding(97, 1)

    def forward(self, ids, values):
        hashed = (ids * 2654435761 + torch.arange(ids.shape[1])) % 97
        rows = self.factors(hashed) * values.unsqueeze(-1)
        pairs = (rows.sum(1) ** 2 - (rows**2).sum(1)).sum(1) / 2
        return (self.linear(hashed).squeeze(-1) * values).sum(1) + pairs


def test_a_factorisation_machine_on_hashed_ids(dynamo, tmp_path):
    def batch(size):
        return {"ids": torch.randint(-(2**40), 2**40, (size, 5)), "values": torch.randn(size, 5).relu()}

    module = FactorisationMachine()
    path = exported(module, batch(3), {"ids": [0], "values": [0]}, dynamo, tmp_path)
    assert_like_pytorch(path, module, batch(1), batch(9))


class Gcn(nn.Module):
    """Two graph convolutions on a list of edges, written as PyTorch Geometric does."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(6, 8, bias=False), nn.Linear(8, 3)

    def forward(self, x, edges):
        sources, targets = edges[0], edges[1]
        degrees = x.new_zeros(x.shape[0]).scatter_add(0, targets, torch.ones_like(targets, dtype=x.dtype))
        roots = degrees.pow(-0.5)
        roots = roots.masked_fill(roots == float("inf"), 0)

        def spread(rows):
            messages = rows[sources] * (roots[sources] * roots[targets]).unsqueeze(1)
            return torch.zeros_like(rows).scatter_add(0, targets.unsqueeze(1).expand_as(messages), messages)

        hidden = functional.dropout(spread(self.first(x)).relu(), training=self.training)
        return spread(self.second(hidden)).log_softmax(1)


def test_a_graph_convolution_with_lone_nodes(dynamo, tmp_path):
    def batch(nodes, edges):
        return {"x": torch.randn(nodes, 6), "edges": torch.randint(nodes - 1, (2, edges))}

    module = Gcn()
    path = exported(module, batch(4, 7), {"x": [0], "edges": [1]}, dynamo, tmp_path)
    assert_like_pytorch(path, module, batch(9, 30), batch(2, 1))


class Recommender(nn.Module):
    """Messages summed by `index_add`, a bag with int32 ids, a row of the history, and a bare `squeeze`."""

    def __init__(self):
        super().__init__()
        self.bag, self.items, self.top = nn.EmbeddingBag(20, 4), nn.Embedding(20, 4), nn.Linear(4, 2)

    def forward(self, ids, offsets, history, edges):
        users = self.bag(ids, offsets) + self.items(history)[:, -1:].squeeze(1)
        users = users.index_add(0, edges[1], users[edges[0]])
        return functional.logsigmoid(self.top(users).sum(1, keepdim=True).squeeze())


def test_a_recommender_with_int32_bags_and_repeated_edges(dynamo, tmp_path):
    def batch(*sizes):
        bags = {name: bags_of(sizes)[name].int() for name in ("ids", "offsets")}
        count = len(sizes)
        return bags | {"history": torch.randint(20, (count, count + 2)), "edges": torch.randint(count, (2, 3 * count))}

    module, open_axes = Recommender(), {"ids": [0], "offsets": [0], "history": [0, 1], "edges": [1]}
    assert_like_pytorch(exported(module, batch(2, 1, 4), open_axes, dynamo, tmp_path), module, batch(0, 3, 5, 0))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.5)

    def forward(self, x, padding):
        return self.layer(x, src_key_padding_mask=padding)


def test_a_transformer_encoder_layer(dynamo, tmp_path):
    def batch(*lengths):
        x = torch.randn(len(lengths), 5, 8)
        x[0, 0] = 0
        return {"x": x, "padding": torch.arange(5) >= torch.tensor(lengths)[:, None]}

    module = Encoder()
    path = exported(module, batch(5, 3), {"x": [0], "padding": [0]}, dynamo, tmp_path)
    assert_like_pytorch(path, module, batch(2, 5, 1, 4), batch(5))


class Kinks(nn.Module):
    def forward(self, x, y):
        unit = functional.normalize(y)
        norms = [x.norm(dim=1), torch.linalg.vector_norm(x, 1, dim=1), functional.cosine_similarity(x, unit, eps=1e-3)]
        activations = [functional.hardsigmoid, functional.hardswish, functional.leaky_relu, functional.elu, torch.abs]
        clips = [x.clamp(-1, 1), x.clamp(min=0), x.clamp(max=3), x.clamp(y - 4, y), torch.maximum(x, y)]
        rows = [functional.normalize(x, eps=1e-3), *clips, *(function(x) for function in activations)]
        return torch.cat([torch.stack(norms, 1), *rows], 1)


def test_gradients_at_zeros_and_corners(dynamo, tmp_path):
    x = torch.tensor([[0.0, 0, 0], [-1, 1, 0], [-3, 3, 0.5]])
    batch = {"x": x, "y": torch.tensor([[1.0, 2, 3], [3, 1, 2], [1, 0, 0]])}
    assert_like_pytorch(exported(Kinks(), batch, {"x": [0], "y": [0]}, dynamo, tmp_path), Kinks(), batch)


class MaskedAttention(nn.Module):
    def forward(self, x, mask):
        return functional.scaled_dot_product_attention(x, x, x, mask)


def test_attention_with_a_row_that_is_all_masked(dynamo, tmp_path):
    batch = {"x": torch.randn(2, 1, 3, 4), "mask": torch.ones(2, 1, 3, 3, dtype=bool).tril(-1)}
    opset = 23 if dynamo else 17  # before 23, the newer exporter masks with a finite number, which gives another value
    path = exported(MaskedAttention(), batch, {"x": [0], "mask": [0]}, dynamo, tmp_path, opset_version=opset)
    assert_like_pytorch(path, MaskedAttention(), batch)
