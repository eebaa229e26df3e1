"""PyTorch modules, through both of its ONNX exporters, against PyTorch's own results."""

import numpy as np
import pytest
import torch
from torch import nn

import opwire
from opwire_ops.importers.onnx import from_onnx
from tests.support.models import import_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
exporters = pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "torchscript"])
NAMES = ["ids", "bags", "picks"]


class Ranker(nn.Module):
    """Pools the embeddings of each bag, and picks some of its scores."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(500, 16), nn.Linear(16, 8)

    def forward(self, ids, bags, picks):
        pooled = torch.zeros(picks.shape[0], 16).index_add(0, bags, self.table(ids))
        return self.head(nn.functional.normalize(pooled)).clamp(-0.5, 0.5).gather(1, picks)


class Assortment(Ranker):
    def forward(self, ids, bags, picks):
        rows, zeros, spread = self.table(ids), torch.zeros(picks.shape[0], 16), bags[:, None].expand(-1, 16)
        real = (ids.view(-1, 2) > 99).unsqueeze(-1)
        means = (self.head(rows.view(-1, 2, 16)) * real).sum(1) / real.sum(1).clamp(min=1)
        sums = zeros.scatter_add(0, spread, rows)
        return (
            means[:, 1:-1].softmax(-1),
            torch.stack([means, -means]).amax(0).norm(dim=1),
            sums[torch.arange(picks.shape[0]), picks[:, 0]],
            torch.where(sums > 0, sums, 0.1 * sums).repeat(1, 2).flatten(),
            *rows.topk(2),
            *rows.flip(0).split([4, 12], 1),
        )


def inputs(count, bags, *, repeats=True):
    torch.manual_seed(count)
    owners = torch.randint(bags, (count,)) if repeats else torch.randperm(bags)[:count]
    return torch.randint(500, (count,)), owners, torch.randint(8, (bags, 3))


def export(module, path, dynamo, example):
    axes = [{0: "count"}, {0: "count"}, {0: "bags"}]
    dynamic = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": dict(zip(NAMES, axes, strict=True))}
    torch.onnx.export(module.eval(), example, path, input_names=NAMES, dynamo=dynamo, verbose=False, **dynamic)


def assert_like(results, expected):
    for result, tensor in zip(results, expected if isinstance(expected, tuple) else [expected], strict=True):
        np.testing.assert_allclose(result, tensor.detach().numpy(), rtol=1e-5, atol=1e-6, strict=True)


@exporters
def test_a_module_through_the_command_and_a_saved_graph(server, client, tmp_path, dynamo):
    module, name = Ranker(), f"ranker-{dynamo}"
    export(module, tmp_path / "ranker.onnx", dynamo, inputs(4, 6, repeats=False))
    import_model(server, name, tmp_path / "ranker.onnx")
    assert [x["shape"] for x in client.tensors() if x["name"].startswith(name)] == [[500, 16]]
    # The older exporter writes `index_add` as a scatter with no reduction, which is wrong for a repeated index.
    for count, bags in [(10, 4), (1, 1), (40, 7)] if dynamo else [(3, 4), (1, 1), (7, 7)]:
        fed = inputs(count, bags, repeats=dynamo)
        assert_like(client.run_graph(name, dict(zip(NAMES, fed, strict=True))).values(), module(*fed))


@pytest.mark.parametrize("opset", [11, 13, 17, 20])
def test_the_older_exporter_at_each_opset_with_fixed_shapes(tmp_path, opset):
    module, fed, path = Ranker().eval(), inputs(4, 6, repeats=False), tmp_path / "ranker.onnx"
    torch.onnx.export(module, fed, path, input_names=NAMES, dynamo=False, opset_version=opset)
    feeds = dict(zip(NAMES, fed, strict=True))
    assert_like(opwire.run(list(from_onnx(path).values()), feeds=feeds, backend="numpy"), module(*fed))


@exporters
def test_what_the_exporters_emit_around_our_ops(tmp_path, dynamo):
    module = Assortment()
    export(module, tmp_path / "assortment.onnx", dynamo, inputs(10, 4))
    outputs = list(from_onnx(tmp_path / "assortment.onnx").values())
    for count, bags in [(10, 4), (2, 7)]:
        fed = inputs(count, bags)
        assert_like(opwire.run(outputs, feeds=dict(zip(NAMES, fed, strict=True)), backend="numpy"), module(*fed))
