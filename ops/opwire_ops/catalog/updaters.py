"""Updaters, each of which is one step of an optimizer. An updater takes a gradient and the optimizer's states, which
start as zeros. It gives the update to subtract from the parameters, and then the new states. Its settings are scalars
of any numeric dtype, so they can be fed or computed.
"""

from collections.abc import Sequence
from typing import Any

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of, wide
from opwire_ops.catalog.formula import RealFormula
from opwire_ops.core.errors import ShapeMismatch
from opwire_ops.core.spec import Spec, agree, count_in, text
from opwire_ops.graph.fields import Number, OwnNumber, Scalar
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example
from opwire_ops.graph.tensors import Tensor

_ADAM_FORMS = [Form(t_args=["lr", "beta1", "beta2", "epsilon"])]


def _decayed(mean: Tensor, value: Tensor, decay: Tensor) -> Tensor:
    """An exponential moving average after one more value."""
    return decay * mean + (1 - decay) * value


def _coverage(decay: Tensor, iteration: Tensor) -> Tensor:
    """The total weight of the values in a moving average that began at 0. Dividing by it corrects the bias."""
    return 1 - ops.Pow(decay, wide(iteration) + 1)


def _usable(rate: Tensor, epsilon: Tensor) -> Tensor:
    return ops.Select(ops.BooleanAnd(ops.IsFinite(rate), ops.NotEquals(rate, 0)), rate, epsilon)


def _adam_rate(lr: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, iteration: Tensor) -> Tensor:
    return _usable(lr * ops.Sqrt(_coverage(beta2, iteration)) / _coverage(beta1, iteration), epsilon)


class _Updater(RealFormula):
    """The base of the updaters. Each one defines `_step`, which gets its settings with rank 0."""

    gradient: Number

    _differentiable = False

    def _step(self, *inputs: Any) -> Sequence[Tensor]:
        raise NotImplementedError

    def _check(self, *specs: Spec) -> None:
        for operand, spec in zip(self._operands, specs, strict=True):
            if operand.role.shared:
                agree(operand.label, spec.shape, specs[0].shape, "like gradient")
            elif operand.role.inline:
                count_in(operand.label, spec)
            elif set(spec.shape) - {1, None}:
                raise ShapeMismatch(f"{operand.label} has shape {text(spec.shape)}, expected a scalar")

    def _formula(self, *inputs: Tensor) -> Sequence[Tensor]:
        pairs = zip(self._operands, inputs, strict=True)
        return self._step(*(x if operand.role.shared or not rank_of(x) else ops.Reshape(x, []) for operand, x in pairs))


class SgdUpdater(_Updater, name="sgd_updater"):
    """Plain gradient descent: `lr * gradient`."""

    lr: OwnNumber

    _forms = [Form(t_args=["lr"])]
    examples = [Example(gradient=[2, -4], lr=0.25, result=[0.5, -1.0])]

    def _step(self, gradient: Tensor, lr: Tensor) -> list[Tensor]:
        return [lr * gradient]


class NesterovsUpdater(_Updater, name="nesterovs_updater"):
    """Nesterov's momentum: the update `lr * gradient - momentum * v`, and `v = momentum * state - lr * gradient`."""

    state: Number
    lr: OwnNumber
    momentum: OwnNumber = 0.9

    _forms = [Form(t_args=["lr", "momentum"])]
    _num_outputs = 2
    examples = [Example(gradient=[8], state=[2], lr=0.25, momentum=0.5, results=[[2.5], [-1.0]])]

    def _step(self, gradient: Tensor, state: Tensor, lr: Tensor, momentum: Tensor) -> list[Tensor]:
        descent = lr * gradient
        velocity = momentum * state - descent
        return [descent - momentum * velocity, velocity]


class AdaGradUpdater(_Updater, name="ada_grad_updater"):
    """AdaGrad: the update `lr * gradient / (sqrt(h) + epsilon)`, and `h = state + gradient ** 2`."""

    state: Number
    lr: OwnNumber
    epsilon: OwnNumber = 1e-6

    _forms = [Form(t_args=["lr", "epsilon"])]
    _num_outputs = 2
    examples = [Example(gradient=[3], state=[16], lr=0.5, epsilon=0, results=[[0.3], [25.0]])]

    def _step(self, gradient: Tensor, state: Tensor, lr: Tensor, epsilon: Tensor) -> list[Tensor]:
        squares = state + gradient * gradient
        return [lr * gradient / (ops.Sqrt(squares) + epsilon), squares]


class RmsPropUpdater(_Updater, name="rms_prop_updater"):
    """RMSProp: the update `lr * gradient / (sqrt(v) + epsilon)`, and `v`.

    `v` is the moving average `decay * state + (1 - decay) * gradient ** 2`.
    """

    state: Number
    lr: OwnNumber
    decay: OwnNumber = 0.95
    epsilon: OwnNumber = 1e-8

    _forms = [Form(t_args=["lr", "decay", "epsilon"])]
    _num_outputs = 2
    examples = [Example(gradient=[4], state=[0], lr=0.5, decay=0.75, epsilon=0, results=[[1.0], [4.0]])]

    def _step(self, gradient: Tensor, state: Tensor, lr: Tensor, decay: Tensor, epsilon: Tensor) -> list[Tensor]:
        squares = _decayed(state, gradient * gradient, decay)
        return [lr * gradient / (ops.Sqrt(squares) + epsilon), squares]


class AdaDeltaUpdater(_Updater, name="ada_delta_updater"):
    """AdaDelta: the update `gradient * sqrt(state_msdx + epsilon) / sqrt(msg + epsilon)`, `msg` and `msdx`.

    `msg` and `msdx` are the moving averages, with decay `rho`, of the squares of the gradients and of the updates.
    """

    state_msg: Number
    state_msdx: Number
    rho: OwnNumber = 0.95
    epsilon: OwnNumber = 1e-6

    _forms = [Form(t_args=["rho", "epsilon"])]
    _num_outputs = 3
    examples = [
        Example(gradient=[4], state_msg=[0], state_msdx=[1], rho=0.75, epsilon=0, results=[[2.0], [4.0], [1.75]])
    ]

    def _step(self, gradient: Tensor, msg: Tensor, msdx: Tensor, rho: Tensor, epsilon: Tensor) -> list[Tensor]:
        msg = _decayed(msg, gradient * gradient, rho)
        update = gradient * (ops.Sqrt(msdx + epsilon) / ops.Sqrt(msg + epsilon))
        return [update, msg, _decayed(msdx, update * update, rho)]


class _OfTwoMoments(_Updater):
    """The base of Adam and of its variants with two states."""

    state_u: Number
    state_m: Number
    lr: OwnNumber
    beta1: OwnNumber = 0.9
    beta2: OwnNumber = 0.999
    epsilon: OwnNumber = 1e-8
    iteration: Scalar = 0

    _forms = _ADAM_FORMS
    _num_outputs = 3


def _first_step(results: list[list[float]], **states: list[int]) -> list[Example]:
    return [Example(gradient=[4], **states, lr=0.25, beta1=0.5, beta2=0.75, epsilon=0, results=results)]


class AdamUpdater(_OfTwoMoments, name="adam_updater"):
    """Adam: the update `rate * m / (sqrt(u) + epsilon)`, `u` and `m`.

    `m` is the moving average of the gradients, with decay `beta1`, and `u` that of their squares, with `beta2`.
    `iteration` counts from 0. With `t = iteration + 1`, `rate` is `lr * sqrt(1 - beta2 ** t) / (1 - beta1 ** t)`, or
    `epsilon` if that is 0 or not finite. Unlike in PyTorch, `epsilon` is added before the bias of `u` is corrected.
    """

    examples = _first_step([[0.25], [4.0], [2.0]], state_u=[0], state_m=[0])

    def _step(self, gradient: Tensor, u: Tensor, m: Tensor, *settings: Tensor) -> list[Tensor]:
        _, beta1, beta2, epsilon, _ = settings
        u, m = _decayed(u, gradient * gradient, beta2), _decayed(m, gradient, beta1)
        return [_adam_rate(*settings) * m / (ops.Sqrt(u) + epsilon), u, m]


class AdaMaxUpdater(_OfTwoMoments, name="ada_max_updater"):
    """AdaMax: the update `rate * m / u`, `u = max(beta2 * state_u, abs(gradient)) + 1e-32`, and Adam's `m`.

    `rate` is `lr / (1 - beta1 ** (iteration + 1))`, or `epsilon` if that is 0 or not finite.
    """

    examples = _first_step([[0.25], [4.0], [2.0]], state_u=[0], state_m=[0])

    def _step(self, gradient: Tensor, u: Tensor, m: Tensor, *settings: Tensor) -> list[Tensor]:
        lr, beta1, beta2, epsilon, iteration = settings
        u, m = ops.Maximum(beta2 * u, ops.Abs(gradient)) + 1e-32, _decayed(m, gradient, beta1)
        return [_usable(lr / _coverage(beta1, iteration), epsilon) * m / u, u, m]


class NadamUpdater(_OfTwoMoments, name="nadam_updater"):
    """Nadam: the update `rate * (beta1 * m + (1 - beta1) * gradient) / (sqrt(u) + epsilon)`, and Adam's `u` and `m`.

    `rate` is `lr / (1 - beta1 ** (iteration + 1))`. Unlike in PyTorch and Keras, the bias of `u` is not corrected and
    the momentum has no schedule.
    """

    examples = _first_step([[0.75], [4.0], [2.0]], state_u=[0], state_m=[0])

    def _step(self, gradient: Tensor, u: Tensor, m: Tensor, *settings: Tensor) -> list[Tensor]:
        lr, beta1, beta2, epsilon, iteration = settings
        u, m = _decayed(u, gradient * gradient, beta2), _decayed(m, gradient, beta1)
        ahead = _decayed(m, gradient, beta1)
        return [lr / _coverage(beta1, iteration) * ahead / (ops.Sqrt(u) + epsilon), u, m]


class AmsGradUpdater(_Updater, name="ams_grad_updater"):
    """AMSGrad: the update `rate * m / (sqrt(h) + epsilon)`, `v`, `m` and `h = max(state_h, v)`.

    `rate` and `m` are Adam's, and `v` is Adam's `u`.
    """

    state_v: Number
    state_m: Number
    state_h: Number
    lr: OwnNumber
    beta1: OwnNumber = 0.9
    beta2: OwnNumber = 0.999
    epsilon: OwnNumber = 1e-8
    iteration: Scalar = 0

    _forms = _ADAM_FORMS
    _num_outputs = 4
    examples = _first_step([[0.125], [4.0], [2.0], [16.0]], state_v=[0], state_m=[0], state_h=[16])

    def _step(self, gradient: Tensor, v: Tensor, m: Tensor, h: Tensor, *settings: Tensor) -> list[Tensor]:
        _, beta1, beta2, epsilon, _ = settings
        v, m = _decayed(v, gradient * gradient, beta2), _decayed(m, gradient, beta1)
        h = ops.Maximum(h, v)
        return [_adam_rate(*settings) * m / (ops.Sqrt(h) + epsilon), v, m, h]
