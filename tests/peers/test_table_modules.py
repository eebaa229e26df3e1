"""Tables and their PyTorch modules, beside torch's own embeddings and optimizers."""

import copy
import multiprocessing
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import opwire as ow
from opwire.torch import Embedding, EmbeddingBag
from tests.test_docs import ROOT, blocks

DIM, STEPS = 5, 50
KEYS = torch.tensor([0, -1, 2**63 - 1, -(2**63), *(n * 2**40 for n in range(1, 21))])  # torch's row i is KEYS[i]
OPTIMIZERS = [
    (ow.SGD, torch.optim.SGD, {"lr": 0.05}),
    (ow.SGD, torch.optim.SGD, {"lr": 0.02, "maximize": True}),
    (ow.Adagrad, torch.optim.Adagrad, {"lr": 0.1}),
    (ow.Adagrad, torch.optim.Adagrad, {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 0.01}),
    (ow.Adam, torch.optim.SparseAdam, {"lr": 0.02}),
    (ow.Adam, torch.optim.SparseAdam, {"lr": 0.02, "betas": (0.5, 0.9), "eps": 0.01, "maximize": True}),
]


@pytest.fixture
def create(client):
    tables = []

    def create(optimizer=None, **options):
        tables.append(client.create_table(uuid.uuid4().hex, DIM, optimizer=optimizer or ow.SGD(lr=1), **options))
        return tables[-1]

    yield create
    for table in tables:
        client.delete_table(table)


def rows_of(table):
    return torch.from_numpy(table.lookup(KEYS))


def bags(rng):
    """Row numbers with repeats, the offsets of six bags of which some are empty, weights, and a target for each bag."""
    sizes = rng.permutation([0, 0, 1, *rng.integers(2, 9, 3)])
    rows, weights = rng.integers(len(KEYS), size=sizes.sum()), rng.normal(size=sizes.sum()).astype(np.float32)
    rows[-1] = rows[0]
    return map(torch.tensor, (rows, sizes.cumsum() - sizes, weights, rng.normal(size=(6, DIM)).astype(np.float32)))


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(("ours", "theirs", "arguments"), OPTIMIZERS)
@pytest.mark.parametrize("mode", ["sum", None])
def test_fifty_steps_match_torch(create, ours, theirs, arguments, mode):
    table, rng = create(ours(**arguments)), np.random.default_rng(0)
    initial = rows_of(table)
    if mode:
        module, peer = EmbeddingBag(table, mode), torch.nn.EmbeddingBag(len(KEYS), DIM, mode=mode, sparse=True)
    else:
        module, peer = Embedding(table), torch.nn.Embedding(len(KEYS), DIM, sparse=True)
    peer.load_state_dict({"weight": initial})
    optimizer = theirs(peer.parameters(), **arguments)
    for _ in range(STEPS):
        rows, offsets, weights, targets = bags(rng)
        rest = (offsets, weights) if mode else ()
        optimizer.zero_grad()
        for output in module(KEYS[rows], *rest), peer(rows, *rest):
            functional.mse_loss(output, targets if mode else targets[rows % 6]).backward()
        optimizer.step()
    assert_close(rows_of(table), peer.weight.detach(), rtol=0, atol=1e-5)
    assert (rows_of(table) - initial).abs().max() > 1e-3


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(("ours", "theirs", "arguments"), OPTIMIZERS)
def test_so_do_fifty_steps_whose_repeats_the_server_sums(create, ours, theirs, arguments):
    table, rng = create(ours(**arguments)), np.random.default_rng(1)
    weight = rows_of(table).requires_grad_()
    optimizer = theirs([weight], **arguments)
    for step in range(STEPS):
        rows = torch.tensor(rng.integers(len(KEYS), size=0 if step == 7 else 30))
        grads = torch.tensor(rng.normal(size=(len(rows), DIM)).astype(np.float32))
        optimizer.param_groups[0]["lr"] = lr = arguments["lr"] * 0.98**step
        weight.grad = torch.sparse_coo_tensor(rows[None], grads, weight.shape)
        optimizer.step()
        table.step(KEYS[rows], grads, lr=lr)
    assert_close(rows_of(table), weight.detach(), rtol=0, atol=1e-5)


def test_fifty_steps_of_row_wise_adagrad_match_its_formula(create):
    table = create(ow.RowWiseAdagrad(lr=0.1, lr_decay=0.01, initial_accumulator_value=0.1, eps=1e-3))
    module, rng = EmbeddingBag(table, "sum"), np.random.default_rng(2)
    expected, sums = rows_of(table).double().numpy(), np.full((len(KEYS), 1), 0.1)
    for step in range(STEPS):
        rows, offsets, weights, targets = bags(rng)
        (module(KEYS[rows], offsets, weights) * targets).sum().backward()
        grads, bag = np.zeros_like(expected), np.searchsorted(offsets.numpy(), np.arange(len(rows)), "right") - 1
        np.add.at(grads, rows.numpy(), weights.numpy()[:, None] * targets.numpy()[bag])
        sums += (grads**2).mean(axis=1, keepdims=True)
        expected -= 0.1 / (1 + step * 0.01) * grads / (np.sqrt(sums) + 1e-3)
    np.testing.assert_allclose(table.lookup(KEYS), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("mode", ["sum", "mean", "sqrt_n", "max"])
def test_each_mode_has_the_values_and_gradients_of_its_formula(create, mode):
    table = create()
    rows, offsets, weights, targets = bags(np.random.default_rng(3))
    weight, factors = rows_of(table).requires_grad_(), weights.clone().requires_grad_()
    fold = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "sqrt_n": lambda x, _: x.sum(0) / len(x) ** 0.5}
    parts = (weight[rows] * (1 if mode == "max" else factors[:, None])).tensor_split(offsets[1:])
    expected = torch.stack([fold[mode](part, 0) if len(part) else torch.zeros(DIM) for part in parts])
    expected.backward(targets)

    module, weights = EmbeddingBag(table, mode), None if mode == "max" else weights.requires_grad_()
    with torch.no_grad():
        assert_close(module(KEYS[rows], offsets, weights), expected)
    assert_close(output := module(input=KEYS[rows], offsets=offsets.int(), per_sample_weights=weights), expected)
    output.backward(targets)
    assert_close(rows_of(table), weight - weight.grad)
    assert_close(None if weights is None else weights.grad, factors.grad)


@pytest.mark.parametrize("freeze", [False, True])
def test_inputs_of_every_shape(create, freeze):
    table = create()
    weight, matrix, none = rows_of(table), torch.tensor([[0, 1, 1], [5, 4, 3]]), torch.tensor([], dtype=torch.int64)
    embedding, bag = Embedding(table, freeze=freeze), EmbeddingBag(table, freeze=freeze)
    for rows in matrix, matrix.T, matrix[0, 0], matrix[:0], matrix[None]:
        assert_close(embedding(KEYS[rows]), weight[rows])
    assert_close(torch.from_numpy(table.lookup(list(KEYS))), weight)
    assert_close(embedding(KEYS.numpy()), weight)
    assert_close(bag([0, -1], [0], pd.Series([2, 4])), weight[:1] + 2 * weight[1:2])
    assert_close(bag(KEYS[matrix]), weight[matrix].mean(1))
    assert_close(bag(KEYS[matrix[:, :0]]), torch.zeros(2, DIM))
    assert_close(bag(none, torch.tensor([0])), torch.zeros(1, DIM))
    assert_close(bag(none, none), torch.zeros(0, DIM))
    jagged = torch.nested.nested_tensor([KEYS[:1], KEYS[1:4]], layout=torch.jagged)
    assert_close(bag(jagged), torch.stack([weight[0], weight[1:4].mean(0)]))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_mistake_is_refused_as_the_table_refuses_it(create, freeze):
    table, keys = create(), KEYS[:4]
    offsets = [torch.tensor(values) for values in ([1], [0, 3, 2], [0, 5], [[0]], [0.5])]
    mistakes = [(keys, wrong) for wrong in offsets] + [(keys,), (keys.float(), torch.tensor([0]))]
    mistakes += [(keys[None], torch.tensor([0])), (keys, torch.tensor([0]), torch.ones(3))]
    for arguments in mistakes:
        with pytest.raises(ow.OpwireError) as expected:
            table.pool(*arguments)
        with pytest.raises(expected.type):
            EmbeddingBag(table, "sum", freeze=freeze)(*arguments)
    with pytest.raises(ow.InvalidArgument, match="mode"):
        EmbeddingBag(table, "avg")
    with pytest.raises(ow.InvalidArgument, match=r"client\.table"):
        Embedding(table.name)


class NoGradient(torch.autograd.Function):
    forward, backward = staticmethod(lambda _, x: x * 1), staticmethod(lambda *_: None)


def test_each_call_is_one_step_and_only_a_backward_pass_writes(client, create):
    table = create(init=ow.Zeros())
    module, keys = Embedding(table, lr=0.5), torch.tensor([1, 1, 2])
    model = torch.nn.Sequential(module, torch.nn.Linear(DIM, 1))
    assert len(list(model.parameters())) == len(model.state_dict()) == 2
    torch.autograd.grad(model(keys).sum(), list(model.parameters()))
    NoGradient.apply(module(keys)).sum().backward()
    assert not Embedding(table, freeze=True)(keys).requires_grad
    with pytest.raises(ow.InvalidArgument, match="finite"):
        (module(keys) * torch.inf).sum().backward()
    assert table.size() == 0

    first, second = module(keys), module(keys)
    keys += 10  # as a loader that reuses its buffer does
    (first + first + second).sum().backward()
    assert table.lookup([1, 2])[:, 0].tolist() == [-3, -1.5]
    assert [entry["steps"] for entry in client.tables() if entry["name"] == table.name] == [2]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_module_has_its_tables_dtype_and_sums_repeats_in_full(create, dtype):
    table, keys = create(init=ow.Zeros(), dtype=dtype), torch.zeros(1, 4096, dtype=torch.int64)
    for output in Embedding(table)(keys), EmbeddingBag(table, "sum")(keys):
        assert output.dtype == EmbeddingBag(table, freeze=True)(keys).dtype == getattr(torch, dtype)
        output.sum().backward()
    assert table.lookup(0).tolist() == [-8192] * DIM


def test_a_compiled_model_learns(create):
    table = create(init=ow.Zeros())
    for module in Embedding(table), EmbeddingBag(table):
        model = torch.compile(torch.nn.Sequential(module, torch.nn.Tanh()), backend="eager")
        model(torch.tensor([[table.size()]])).sum().backward()
    assert table.lookup([0, 1]).tolist() == [[-1] * DIM] * 2


def learn(module):
    torch.set_num_threads(1)
    module(torch.tensor([[7]])).sum().backward()


def test_a_module_works_in_other_processes_and_as_a_copy(create):
    table = create(init=ow.Zeros())
    learn(module := EmbeddingBag(table))
    learn(copy.deepcopy(module))
    for method in "fork", "spawn":
        worker = multiprocessing.get_context(method).Process(target=learn, args=[module])
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    assert table.lookup(7).tolist() == [-4] * DIM


def test_opwire_alone_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import opwire, sys; assert 'torch' not in sys.modules"], check=True)


def test_the_example_in_the_docs_prints_what_its_comment_says(server, monkeypatch, capsys):
    (source,) = blocks(ROOT / "docs" / "tables.md", "python")
    monkeypatch.setenv("OPWIRE_URL", server.url)
    torch.manual_seed(0)
    exec(source, {})
    assert capsys.readouterr().out == source.rpartition("# ")[2]
