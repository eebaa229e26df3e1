from itertools import cycle

import numpy as np
from scipy import special

import opwire as ow
from tests.support.references import Call, Reference, at, elementwise


def weighted(losses_of):
    """A loss with weights and a reduction mode. It takes NumPy's arrays or PyTorch's tensors, as `losses_of` does."""

    def loss(*args, reduction_mode=3, **arguments):
        *torch, predictions, weights, labels = args
        losses = losses_of(*torch, predictions, labels, **arguments)
        weights = (torch[0] if torch else np).broadcast_to(weights, losses.shape)
        divisor = [1, 1, weights.sum(), (weights != 0).sum()][reduction_mode]
        total = (losses * weights).sum() if reduction_mode else losses * weights
        return total / divisor if divisor else total * 0

    return loss


def with_weights(low=-3, high=3, shapes=(((), ()), ((0, 2), ()), ((2, 2), (2, 1)), ((3,), (3,))), **arguments):
    """Samples in each mode. `shapes` holds those of the predictions and of the weights."""

    def samples(random):
        for mode, (shape, of_weights) in zip((1, 3, 2, 0), cycle(shapes)):
            predictions, labels = random.uniform(low, high, shape), random.uniform(0, 1, shape)
            yield Call(predictions, random.uniform(0.5, 2, of_weights), labels, reduction_mode=mode, **arguments)

    return samples


def loss(op, function, torch, samples, *edges):
    return Reference(op, weighted(function), samples, edges=edges, torch=weighted(torch))


def functional(name, **options):
    return lambda torch, *args, **kwargs: getattr(torch.nn.functional, name)(*args, **options, **kwargs)


def smoothed(labels, label_smoothing, classes):
    return labels * (1 - label_smoothing) + label_smoothing / classes


def binary_cross_entropy(logits, labels, weights=1):
    return -weights * labels * special.log_expit(logits) - (1 - labels) * special.log_expit(-logits)


def cross_entropy(logits, labels, axis=-1):
    return -(labels * special.log_softmax(logits, axis)).sum(axis)


def torch_cross_entropy(torch, logits, labels, axis=-1):
    return -(labels * logits.log_softmax(axis)).sum(axis)


def distributions(random):
    for shape, axis in ((4,), -1), ((3, 2), 0), ((2, 3, 2), 1), ((0, 2), -1):
        yield Call(random.uniform(-3, 3, shape), random.uniform(0, 1, shape), axis=axis)


def classes(random):
    for shape in (4,), (3, 2), (2, 2, 3), (0, 2):
        yield Call(np.array(random.integers(shape[-1], size=shape[:-1])), random.uniform(-3, 3, shape))


def positive_weights(random):
    for shape, of_weights in ((), ()), ((4,), ()), ((2, 3), (3,)), ((0, 2), (2,)):
        yield Call(random.uniform(0, 1, shape), random.uniform(-3, 3, shape), random.uniform(0.5, 2, of_weights))


REFERENCES = [
    Reference(
        ow.L2Loss,
        lambda x: np.vdot(x, x) / 2,
        elementwise((-3, 3)),
        edges=[at([0, 0])],
        torch=lambda torch, x: x.square().sum() / 2,
    ),
    loss(
        ow.AbsoluteDifferenceLoss,
        lambda predictions, labels: np.abs(predictions - labels),
        functional("l1_loss", reduction="none"),
        with_weights(),
        at([1, 2, 5], [1, 2, 0], [1, 3, 0]),
    ),
    loss(
        ow.MeanSqerrLoss,
        lambda predictions, labels: np.square(predictions - labels),
        functional("mse_loss", reduction="none"),
        with_weights(),
        at([1, 2, 5], [1, 2, 0], [1, 3, 0], reduction_mode=2),
        at([1, 2], [1, -1], [0, 0], reduction_mode=2),
    ),
    loss(
        ow.HuberLoss,
        lambda predictions, labels, delta=1: special.huber(delta, predictions - labels),
        functional("huber_loss", reduction="none"),
        with_weights(delta=1.5),
        at([0, 1, -1], 1, [0, 0, 0]),
    ),
    loss(
        ow.LogLoss,
        lambda p, labels, epsilon=1e-7: -special.xlogy(labels, p + epsilon) - special.xlog1py(1 - labels, epsilon - p),
        lambda torch, p, labels, epsilon=1e-7: -labels * (p + epsilon).log() - (1 - labels) * (epsilon - p).log1p(),
        with_weights(0.1, 0.9, epsilon=0.01),
        at([0, 1, 0, 1], 1, [0, 0, 1, 1], epsilon=0.1),
    ),
    loss(
        ow.CosineDistanceLoss,
        lambda predictions, labels, axis=-1: 1 - np.vecdot(predictions, labels, axis=axis, keepdims=True),
        lambda torch, predictions, labels, axis=-1: 1 - (predictions * labels).sum(axis, keepdim=True),
        with_weights(-0.3, 0.3, [((3,), ()), ((3, 2), (1, 2))], axis=0),
        at([[1, 0], [0, 1]], [[1], [1]], [[1, 0], [1, 0]]),
    ),
    loss(
        ow.HingeLoss,
        lambda logits, labels: np.maximum(0, 1 - (2 * labels - 1) * logits),
        lambda torch, logits, labels: (1 - (2 * labels - 1) * logits).relu(),
        with_weights(),
        at([1, -1, 0], 1, [1, 0, 1]),
    ),
    loss(
        ow.SigmCrossEntropyLoss,
        lambda logits, labels, label_smoothing=0: binary_cross_entropy(logits, smoothed(labels, label_smoothing, 2)),
        lambda torch, logits, labels, label_smoothing=0: torch.nn.functional.binary_cross_entropy_with_logits(
            logits, smoothed(labels, label_smoothing, 2), reduction="none"
        ),
        with_weights(label_smoothing=0.2),
        at([0, 0, 800, -800, 40], 1, [0, 1, 1, 1, 1], reduction_mode=0),
    ),
    loss(
        ow.SoftmaxCrossEntropyLoss,
        lambda x, labels, label_smoothing=0: cross_entropy(x, smoothed(labels, label_smoothing, x.shape[-1])),
        lambda torch, x, labels, label_smoothing=0: torch_cross_entropy(
            torch, x, smoothed(labels, label_smoothing, x.shape[-1])
        ),
        with_weights(shapes=[((3,), ()), ((2, 3), (2,)), ((2, 2, 3), (2, 1))], label_smoothing=0.2),
        at([[800, -800], [1, 1]], [1, 0], [[0, 1], [1, 0]]),
    ),
    Reference(
        ow.SoftmaxCrossEntropyLossWithLogits,
        cross_entropy,
        distributions,
        edges=[at([[800, -800], [1, 1]], [[0, 1], [1, 0]])],
        torch=torch_cross_entropy,
    ),
    Reference(
        ow.SparseSoftmaxCrossEntropyLossWithLogits,
        lambda labels, logits: -np.take_along_axis(special.log_softmax(logits, -1), labels[..., None], -1)[..., 0],
        classes,
        edges=[Call(np.array([1, 2, 0]), np.array([[800, -800, 0], [1, -np.inf, 1], [0, -np.inf, -np.inf]]))],
        torch=lambda torch, labels, logits: torch.nn.functional.cross_entropy(
            logits.reshape(-1, logits.shape[-1]), labels.ravel(), reduction="none"
        ).reshape(labels.shape),
    ),
    Reference(
        ow.WeightedCrossEntropyWithLogits,
        lambda targets, logits, weights: binary_cross_entropy(logits, targets, weights),
        positive_weights,
        edges=[at([0, 1, 1, 0], [0, 0, -800, 800], 2)],
        torch=lambda torch, targets, logits, weights: (
            weights * targets * torch.nn.functional.softplus(-logits)
            + (1 - targets) * torch.nn.functional.softplus(logits)
        ),
    ),
]
