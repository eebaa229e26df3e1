"""Ops whose number of outputs depends on a shape."""

import numpy as np
import pytest

import opwire as ow


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (ow.Placeholder("x", "float32", [None, 2]), "axis 0 of x is open, so num must say"),
        (ow.Stored("x"), "without num: only its server knows"),
        (np.ones((0, 2)), "it would have 0 outputs"),
        (ow.BroadcastTo(1, [2**40]), "expected 1 to 4096"),
    ],
)
def test_unstack_must_know_a_modest_count(x, message):
    with pytest.raises(ow.InvalidArgument, match=f"^unstack: .*{message}"):
        ow.Unstack(x)


def test_unstack_checks_its_count_when_it_runs():
    op = ow.Unstack(ow.Placeholder("x", "int8", [None]), num=2)
    with pytest.raises(ow.ShapeMismatch, match="has size 3, expected num = 2"):
        ow.run(op, feeds={"x": [1, 2, 3]})


def test_a_chain_of_unstacks_infers_each_node_once(monkeypatch):
    inferred, infer = [], ow.Stack._infer
    monkeypatch.setattr(ow.Stack, "_infer", lambda op, *specs: inferred.append(op) or infer(op, *specs))
    x = np.array([1, 2])
    for _ in range(51):
        x = ow.Stack(*reversed(list(ow.Unstack(x))))
    assert len(inferred) == 50
    assert ow.run(x).tolist() == [2, 1]
