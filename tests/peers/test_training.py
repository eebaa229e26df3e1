"""The layers, losses and updaters against the functions that PyTorch and TensorFlow have for them."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.nn import functional

import opwire as ow
from opwire import grad, run

LOSSES = tf.compat.v1.losses
MODES = [LOSSES.Reduction.NONE, LOSSES.Reduction.SUM, LOSSES.Reduction.MEAN, LOSSES.Reduction.SUM_BY_NONZERO_WEIGHTS]
ADAM = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0}  # with another epsilon, PyTorch's rules are not ND4J's


def assert_like_pytorch(ours, theirs, *shapes):
    random = np.random.default_rng(1)
    arrays = [random.normal(size=shape) for shape in shapes]
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    y, expected = ours(*arrays), theirs(*tensors)
    seed = random.normal(size=tuple(expected.shape))
    slopes = torch.autograd.grad(expected, tensors, torch.tensor(seed))
    for got, wanted in zip(run([y, *grad(y, arrays, seed)]), [expected.detach(), *slopes], strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-11, atol=1e-13, strict=True)


def test_layer_norm():
    theirs = lambda x, gain, bias: functional.layer_norm(x, [7], gain, bias, eps=0)  # noqa: E731
    assert_like_pytorch(partial(ow.LayerNorm, channels_first=False), theirs, (3, 5, 7), 7, 7)


def test_batchnorm():
    mean, variance = np.array([1.0, -2.0, 0.0]), np.array([0.5, 2.0, 0.0])
    assert_like_pytorch(
        lambda x, gamma, beta: ow.BatchNorm(x, mean, variance, gamma, beta, axes=1),
        lambda x, gamma, beta: functional.batch_norm(x, torch.tensor(mean), torch.tensor(variance), gamma, beta),
        *[(2, 3, 4, 5), 3, 3],
    )


def test_masked_attention():
    mask = np.array([[1, 1, 0, 1, 0], [0, 0, 0, 0, 1]], bool)
    assert_like_pytorch(
        partial(ow.DotProductAttention, mask=mask),
        lambda q, k, v: functional.scaled_dot_product_attention(q.mT, k.mT, v.mT, torch.tensor(mask)[:, None, None]).mT,
        *[(2, 3, 4, 6), (2, 3, 4, 5), (2, 3, 7, 5)],
    )


def test_smoothed_cross_entropy_over_sequences():
    labels = np.array([[0, 3, 1], [2, 2, 0]])
    assert_like_pytorch(
        lambda logits: ow.SoftmaxCrossEntropyLoss(logits, 1, np.eye(4)[labels], label_smoothing=0.1),
        lambda logits: functional.cross_entropy(logits.mT, torch.tensor(labels), label_smoothing=0.1),
        (2, 3, 4),
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        (ow.AbsoluteDifferenceLoss, LOSSES.absolute_difference, {}),
        (ow.MeanSqerrLoss, LOSSES.mean_squared_error, {}),
        (ow.HuberLoss, LOSSES.huber_loss, {"delta": 0.3}),
        (ow.LogLoss, LOSSES.log_loss, {"epsilon": 0.01}),
        (ow.CosineDistanceLoss, LOSSES.cosine_distance, {"axis": 1}),
        (ow.HingeLoss, LOSSES.hinge_loss, {}),
        (ow.SigmCrossEntropyLoss, LOSSES.sigmoid_cross_entropy, {"label_smoothing": 0.2}),
        (ow.SoftmaxCrossEntropyLoss, LOSSES.softmax_cross_entropy, {"label_smoothing": 0.2}),
    ],
    ids=lambda value: getattr(value, "op_name", ""),
)
def test_weights_and_reductions_are_tensorflows(ours, theirs, arguments):
    random = np.random.default_rng(2)
    predictions, labels = random.uniform(0.1, 0.9, (4, 3)).astype("f4"), np.eye(3, dtype="f4")[[0, 2, 1, 2]]
    by_row = np.array([0.5, 0, 2, 1], "f4").reshape([4] if ours is ow.SoftmaxCrossEntropyLoss else [4, 1])
    for weights in np.float32(2), by_row, by_row * 0:
        for mode, reduction in enumerate(MODES):
            expected = theirs(labels, predictions, weights=weights, reduction=reduction, **arguments).numpy()
            got = run(ours(predictions, weights, labels, mode, **arguments))
            np.testing.assert_allclose(got, expected, rtol=2e-6, strict=True)  # TensorFlow computes in float32


def test_weighted_cross_entropy_is_tensorflows():
    random = np.random.default_rng(3)
    arrays = random.uniform(0, 1, (4, 3)), random.normal(0, 30, (4, 3)), random.uniform(0, 3, 3)
    expected = tf.nn.weighted_cross_entropy_with_logits(*arrays)
    np.testing.assert_allclose(run(ow.WeightedCrossEntropyWithLogits(*arrays)), expected, rtol=1e-13)


def descend(updater, gradients, **settings):
    """The parameters after a step for each gradient, from zeros."""
    parameters, *states = np.zeros((updater.schema["num_outputs"], gradients.shape[1]))
    for iteration, gradient in enumerate(gradients):
        counter = {"iteration": iteration} if "beta1" in settings else {}
        update, *states = run(list(updater(gradient, *states, **settings, **counter)))
        parameters = parameters - update
    return parameters


@pytest.mark.parametrize(
    ("ours", "settings", "theirs", "options"),
    [
        (ow.SgdUpdater, {"lr": 0.1}, "SGD", {"lr": 0.1}),
        (ow.NesterovsUpdater, {"lr": 0.1}, "SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        (ow.AdaGradUpdater, {"lr": 0.1}, "Adagrad", {"lr": 0.1, "eps": 1e-6}),
        (ow.RmsPropUpdater, {"lr": 0.1}, "RMSprop", {"lr": 0.1, "alpha": 0.95}),
        (ow.AdaDeltaUpdater, {}, "Adadelta", {"rho": 0.95}),
        (ow.AdamUpdater, {"lr": 0.1, "beta1": 0.8, "beta2": 0.9, "epsilon": 0}, "Adam", ADAM),
        (ow.AdaMaxUpdater, {"lr": 0.1, "beta1": 0.8, "beta2": 0.9}, "Adamax", ADAM),
        (ow.AmsGradUpdater, {"lr": 0.1, "beta1": 0.8, "beta2": 0.9, "epsilon": 0}, "Adam", ADAM | {"amsgrad": True}),
    ],
    ids=lambda value: getattr(value, "op_name", ""),
)
def test_ten_steps_end_where_pytorchs_do(ours, settings, theirs, options):
    gradients = np.random.default_rng(4).normal(size=(10, 6))
    parameters = torch.zeros(6, dtype=torch.float64)
    optimizer = getattr(torch.optim, theirs)([parameters], **options)
    for gradient in gradients:
        parameters.grad = torch.tensor(gradient)
        optimizer.step()
    np.testing.assert_allclose(descend(ours, gradients, **settings), parameters.numpy(), rtol=1e-12)


@pytest.mark.parametrize("updater", [ow.AdamUpdater, ow.NadamUpdater])
def test_adams_epsilon_and_nadams_look_ahead_are_tensorflows(updater):
    gradients = np.random.default_rng(5).normal(size=(10, 6))
    variables = [tf.Variable(np.zeros(6)) for _ in range(3)]
    settings, nesterov = {"lr": 0.1, "beta1": 0.8, "beta2": 0.9, "epsilon": 0.01}, updater is ow.NadamUpdater
    for step, gradient in enumerate(gradients, 1):
        powers = {"beta1_power": 0.8**step, "beta2_power": 0 if nesterov else 0.9**step}  # Nadam corrects only `m`
        tf.raw_ops.ResourceApplyAdam(
            **{name: variable.handle for name, variable in zip(("var", "m", "v"), variables, strict=True)},
            **{name: np.float64(value) for name, value in (settings | powers).items()},
            grad=gradient,
            use_nesterov=nesterov,
        )
    np.testing.assert_allclose(descend(updater, gradients, **settings), variables[0].numpy(), rtol=1e-12)
