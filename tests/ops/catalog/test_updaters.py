import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, build, grad, run
from tests.support.references import each_reference
from tests.support.samples import assert_same, outputs

G, ZEROS = np.array([1.0, -2.0]), np.zeros(2)


@each_reference(lambda reference: reference.op.schema["family"] == "updaters")
def test_the_settings_may_be_t_args_or_inputs_of_one_element(reference):
    for call in reference.calls()[:2]:
        settings = dict(call.kwargs)
        i_args = [settings.pop("iteration")] if "iteration" in settings else []
        name, expected = reference.op.op_name, outputs(call.of(reference.op))
        as_t_args = build(name, list(call.args), t_args=list(settings.values()), i_args=i_args)
        as_inputs = build(name, [*call.args, *(np.array([[value]]) for value in settings.values())], i_args=i_args)
        for got, wanted in zip(outputs(as_t_args) + outputs(as_inputs), expected * 2, strict=True):
            assert_same(got, wanted)


def test_the_rate_and_the_iteration_may_be_fed():
    fed = ow.AdamUpdater(G, ZEROS, ZEROS, Placeholder("lr", "float32", ()), iteration=Placeholder("t", "int8", ()))
    expected = run(ow.AdamUpdater(G, ZEROS, ZEROS, 0.5, iteration=127)[0])
    assert_same(run(fed[0], feeds={"lr": 0.5, "t": 127}), expected)


def test_settings_are_not_rounded_to_the_gradients_dtype():
    gradient, zeros = np.array([2**-10], np.float16), np.zeros(1, np.float16)
    assert run(ow.AdamUpdater(gradient, zeros, zeros, 0.5, beta2=0.9999, epsilon=1e-10)[0]).tolist() == [0.5]


@pytest.mark.parametrize("op", [ow.AdamUpdater, ow.AdaMaxUpdater, ow.NadamUpdater])
def test_a_zero_gradient_gives_no_update(op):
    assert run(op(ZEROS, ZEROS, ZEROS, 0.1)[0]).tolist() == [0, 0]


def test_epsilon_stands_in_for_a_rate_that_is_zero_or_not_finite():
    for lr, beta1 in (0, 0), (0.1, 1):
        assert run(ow.AdaMaxUpdater(G, ZEROS, G, lr, beta1, epsilon=0.25)[0]).tolist() == [0.25, -0.25]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ow.SgdUpdater(G, G), r"sgd_updater: lr has shape \[2\], expected a scalar"),
        (lambda: ow.AdaGradUpdater(G, [0], 0.1), r"state has shape \[1\], expected \[2\] like gradient"),
        (lambda: ow.AdamUpdater(G, G, G, 0.1, iteration=-1), "adam_updater: iteration = -1 is negative"),
        (lambda: build("adam_updater", [G, G, G]), "adam_updater: got 3 input"),
        (lambda: grad(ow.SgdUpdater(G, 0.1), G), "it has no gradient"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ow.OpwireError, match=message):
        run(make())
