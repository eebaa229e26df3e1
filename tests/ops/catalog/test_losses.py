import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, build, grad, run

Sparse = ow.SparseSoftmaxCrossEntropyLossWithLogits
LOGITS = np.array([[0.0, 1.0, 3.0], [2.0, 2.0, -1.0]])
ONE_HOT = np.array([[0, 0, 1], [1, 0, 0]])


def test_the_means_count_a_weight_once_for_each_loss_that_it_covers():
    errors, zeros = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), np.zeros((3, 2))
    results = [run(ow.AbsoluteDifferenceLoss(errors, [[1], [0], [3]], zeros, mode)).tolist() for mode in range(4)]
    assert results == [[[1, 2], [0, 0], [15, 18]], 36, 36 / 8, 36 / 4]


@pytest.mark.parametrize("mode", [2, 3])
def test_a_mean_with_no_weight_is_zero_and_so_are_its_gradients(mode):
    weights = np.zeros((2, 1))
    loss = ow.MeanSqerrLoss(LOGITS, weights, LOGITS + 1, mode)
    assert [each.any() for each in run([loss, *grad(loss, [LOGITS, weights])])] == [False] * 3


def test_a_masked_class_leaves_the_cross_entropy_and_its_gradient_finite():
    logits = np.array([[1, -np.inf, 1]])
    labels = [[1, 0, 0]]
    dense = ow.SoftmaxCrossEntropyLossWithLogits(logits, labels), ow.SoftmaxCrossEntropyLoss(logits, 1, labels)
    for loss in *dense, Sparse([0], logits):
        np.testing.assert_allclose(run(loss), np.log(2), rtol=1e-15)
        assert run(grad(loss, logits)).tolist() == [[-0.5, 0, 0.5]]
    for weight, expected in (1, np.inf), (0, 0):
        assert run(ow.SoftmaxCrossEntropyLoss(logits, weight, [[0, 1, 0]], 1)) == expected


def test_certain_and_right_predictions_have_no_loss():
    logits, predictions = np.array([-np.inf, np.inf]), np.array([0.0, 1.0])
    cases = [
        (ow.SigmCrossEntropyLoss(logits, 1, [0, 1], 1), logits, [0, 0]),
        (ow.LogLoss(predictions, 1, [0, 1], 1, epsilon=0), predictions, [1, -1]),
    ]
    for loss, x, slopes in cases:
        assert (run(loss), run(grad(loss, x)).tolist()) == (0, slopes)


def test_a_tiny_cross_entropy_and_its_gradient_keep_their_digits():
    logits = np.array([50.0, 0.0])
    np.testing.assert_allclose(run(Sparse(0, logits)), np.exp(-50), rtol=1e-15)
    np.testing.assert_allclose(run(grad(Sparse(0, logits), logits)), [-np.exp(-50), np.exp(-50)], rtol=1e-15)


def test_softmax_cross_entropy_takes_integer_labels_and_a_column_or_row_of_weights():
    logits, weights = LOGITS.astype(np.float32), np.array([2, 4], np.float32)
    expected = run(Sparse([2, 0], logits)) * weights
    for shape in (2,), (2, 1), (1, 2):
        op = build("softmax_cross_entropy_loss", [logits, weights.reshape(shape), ONE_HOT], i_args=[0], t_args=[0.0])
        np.testing.assert_array_equal(run(op), expected, strict=True)


def test_nd4js_descriptors():
    inputs = [LOGITS, 1, ONE_HOT.astype(float)]
    assert build("cosine_distance_loss", inputs, i_args=[2, 0]).properties == {"reduction_mode": 2, "axis": 0}
    for name, field in ("huber_loss", "delta"), ("log_loss", "epsilon"), ("sigm_cross_entropy_loss", "label_smoothing"):
        op = build(name, inputs, i_args=[1], t_args=[0.25])
        assert (op.properties, op.weights) == ({"reduction_mode": 1, field: 0.25}, 1)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_outside_the_classes_is_refused_by_the_gradient_too(label):
    loss = Sparse([0, label], LOGITS)
    for op in loss, grad(loss, LOGITS):
        with pytest.raises(ow.IndexOutOfRange, match=rf"labels\[1\] = {label} is out of range for 3 classes"):
            run(op)


def test_open_dimensions_do_not_let_labels_broadcast():
    labels = Placeholder("labels", "float64", (None, None))
    with pytest.raises(ow.ShapeMismatch, match=r"labels has shape \[1, 3\], expected \[2, 3\] like predictions"):
        run(ow.MeanSqerrLoss(LOGITS, 1, labels), feeds={"labels": LOGITS[:1]})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ow.HingeLoss(LOGITS, 1, LOGITS, 4), r"hinge_loss: reduction_mode: expected one of 0 \(none\).*got 4"),
        (lambda: ow.HingeLoss(LOGITS, [1, 2], LOGITS), r"weights of shape \[2\] does not broadcast to .* \[2, 3\]"),
        (lambda: ow.HingeLoss([1], [1, 2], [1]), r"weights of shape \[2\] does not broadcast to .* \[1\]"),
        (lambda: ow.HuberLoss(LOGITS, 1, LOGITS, delta=-1), "huber_loss: delta = -1.0 is negative"),
        (lambda: ow.CosineDistanceLoss(LOGITS, 1, LOGITS, axis=2), "cosine_distance_loss: axis 2 is out of range"),
        (lambda: ow.SoftmaxCrossEntropyLoss(1, 1, 1), r"logits has shape \[\], expected rank 1"),
        (lambda: Sparse(ONE_HOT, LOGITS), r"labels has shape \[2, 3\], expected \[2\]"),
        (lambda: ow.WeightedCrossEntropyWithLogits([1], LOGITS, 1), r"targets has shape \[1\], expected \[2, 3\]"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ow.OpwireError, match=message):
        run(make())
