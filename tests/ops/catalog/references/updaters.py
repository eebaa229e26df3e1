"""The update rules in NumPy. tests/peers/test_training.py compares whole runs with PyTorch and TensorFlow."""

import numpy as np

import opwire as ow
from tests.support.references import Call, Reference

ADAM = {"lr": 0.1, "beta1": 0.8, "beta2": 0.9, "epsilon": 0.01, "iteration": 3}


def updater(op, function, states, **settings):
    def samples(random):
        for shape in (), (5,), (2, 3), (0, 2):
            yield Call(random.normal(size=shape), *(random.uniform(0, 2, shape) for _ in range(states)), **settings)

    return Reference(op, function, samples, atol=1e-15)


def nesterov(g, before, lr, momentum):
    after = momentum * before - lr * g
    return momentum * before - (1 + momentum) * after, after


def ada_grad(g, h, lr, epsilon):
    return lr * g / (np.sqrt(h + g**2) + epsilon), h + g**2


def rms_prop(g, v, lr, decay, epsilon):
    v = v + (1 - decay) * (g**2 - v)
    return lr * g / (np.sqrt(v) + epsilon), v


def ada_delta(g, msg, msdx, rho, epsilon):
    msg = msg + (1 - rho) * (g**2 - msg)
    update = g * np.sqrt((msdx + epsilon) / (msg + epsilon))
    return update, msg, msdx + (1 - rho) * (update**2 - msdx)


def ams_grad(g, v, m, h, lr, beta1, beta2, epsilon, iteration):
    v, m, t = v + (1 - beta2) * (g**2 - v), m + (1 - beta1) * (g - m), iteration + 1
    h = np.maximum(h, v)
    return lr * np.sqrt(1 - beta2**t) / (1 - beta1**t) * m / (np.sqrt(h) + epsilon), v, m, h


def ada_max(g, u, m, lr, beta1, beta2, epsilon, iteration):
    u, m = np.maximum(beta2 * u, np.abs(g)), m + (1 - beta1) * (g - m)
    return lr / (1 - beta1 ** (iteration + 1)) * m / u, u, m


def nadam(g, v, m, lr, beta1, beta2, epsilon, iteration):
    v, m, bias = v + (1 - beta2) * (g**2 - v), m + (1 - beta1) * (g - m), 1 - beta1 ** (iteration + 1)
    return lr * (beta1 * m / bias + (1 - beta1) * g / bias) / (np.sqrt(v) + epsilon), v, m


REFERENCES = [
    updater(ow.SgdUpdater, lambda g, lr: lr * g, 0, lr=0.1),
    updater(ow.NesterovsUpdater, nesterov, 1, lr=0.1, momentum=0.8),
    updater(ow.AdaGradUpdater, ada_grad, 1, lr=0.1, epsilon=0.01),
    updater(ow.RmsPropUpdater, rms_prop, 1, lr=0.1, decay=0.8, epsilon=0.01),
    updater(ow.AdaDeltaUpdater, ada_delta, 2, rho=0.8, epsilon=0.01),
    updater(ow.AdamUpdater, lambda g, u, m, **settings: ams_grad(g, u, m, 0, **settings)[:3], 2, **ADAM),
    updater(ow.AdaMaxUpdater, ada_max, 2, **ADAM),
    updater(ow.NadamUpdater, nadam, 2, **ADAM),
    updater(ow.AmsGradUpdater, ams_grad, 3, **ADAM),
]
