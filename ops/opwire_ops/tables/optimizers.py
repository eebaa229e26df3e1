"""A table's optimizers. They have the arguments of those in `torch.optim`, and their results on sparse gradients."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.reference.descent import Descent, Rule
from opwire_ops.tables.choices import Choice, number


class Optimizer(Choice):
    """The base of `SGD`, `Adagrad`, `RowWiseAdagrad` and `Adam`."""

    lr: float
    maximize: bool

    @classmethod
    def _alternatives(cls) -> list[type["Optimizer"]]:
        return [SGD, Adagrad, RowWiseAdagrad, Adam]

    def _checked(self) -> dict[str, Any]:
        if not isinstance(self.maximize, bool):
            raise InvalidArgument(f"maximize is {show(self.maximize)}, expected true or false")
        return {"lr": number("lr", self.lr, 0)}

    def _state_width(self, dim: int) -> int:
        """How many values of state a row has."""
        return 0

    def _initial_state(self) -> float:
        return 0.0

    def _descent(self, step: int, lr: float | None) -> Descent:
        """What the table's `step`th step does, counting from 1. `lr` takes the place of the optimizer's own."""
        rate = self.lr if lr is None else lr
        return self._descent_at(step, -rate if self.maximize else rate)

    def _descent_at(self, step: int, rate: float) -> Descent:
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, as `torch.optim.SGD`. It keeps no state.

    Args:
        lr: The learning rate.
        momentum: It must be 0, since momentum would move every row at every step.
        weight_decay: It must be 0, as in PyTorch for sparse gradients.
        maximize: Whether to step along the gradient, and not against it.

    Raises:
        InvalidArgument: An argument is out of its range.
    """

    name = "sgd"

    lr: float = 1e-3
    _: KW_ONLY
    momentum: float = 0.0
    weight_decay: float = 0.0
    maximize: bool = False

    def _checked(self) -> dict[str, Any]:
        return super()._checked() | _zeros(momentum=self.momentum, weight_decay=self.weight_decay)

    def _descent_at(self, step: int, rate: float) -> Descent:
        return Descent(Rule.SGD, rate)


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """`torch.optim.Adagrad`. It keeps a sum of squared gradients for each value.

    Args:
        lr: The learning rate.
        lr_decay: The rate at step t is `lr / (1 + (t - 1) * lr_decay)`.
        weight_decay: It must be 0, as in PyTorch for sparse gradients.
        initial_accumulator_value: What the sums start at.
        eps: It is added to the root of a sum, before the gradient is divided by that.
        maximize: Whether to step along the gradient, and not against it.

    Raises:
        InvalidArgument: An argument is out of its range.
    """

    name = "adagrad"

    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10
    _: KW_ONLY
    maximize: bool = False

    def _checked(self) -> dict[str, Any]:
        own = {name: number(name, getattr(self, name), 0) for name in ("lr_decay", "initial_accumulator_value", "eps")}
        return super()._checked() | own | _zeros(weight_decay=self.weight_decay)

    def _state_width(self, dim: int) -> int:
        return dim

    def _initial_state(self) -> float:
        return self.initial_accumulator_value

    def _descent_at(self, step: int, rate: float) -> Descent:
        return Descent(Rule.ADAGRAD, rate / (1 + (step - 1) * self.lr_decay), self.eps)


@dataclass(frozen=True)
class RowWiseAdagrad(Adagrad):
    """Adagrad with one sum for each row, to which a step adds the mean of the row's squared gradients.

    Its state takes almost no room. It has the arguments of `Adagrad`.
    """

    name = "row_wise_adagrad"

    def _state_width(self, dim: int) -> int:
        return 1

    def _descent_at(self, step: int, rate: float) -> Descent:
        return super()._descent_at(step, rate)._replace(rule=Rule.ROW_WISE_ADAGRAD)


@dataclass(frozen=True)
class Adam(Optimizer):
    """`torch.optim.SparseAdam`. It keeps two moments for each value, and corrects their bias by the table's steps.

    Args:
        lr: The learning rate.
        betas: How much of the first and of the second moment a step keeps.
        eps: It is added to the root of the second moment, before the first is divided by that.
        maximize: Whether to step along the gradient, and not against it.

    Raises:
        InvalidArgument: An argument is out of its range.
    """

    name = "adam"

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    maximize: bool = False

    def _checked(self) -> dict[str, Any]:
        betas = tuple(number("a beta", beta, 0) for beta in self.betas) if isinstance(self.betas, list | tuple) else ()
        if len(betas) != 2 or max(betas) >= 1:
            raise InvalidArgument(f"betas is {show(self.betas)}, expected two numbers that are less than 1")
        return super()._checked() | {"betas": betas, "eps": number("eps", self.eps, 0)}

    def _state_width(self, dim: int) -> int:
        return 2 * dim

    def _descent_at(self, step: int, rate: float) -> Descent:
        beta1, beta2 = self.betas
        return Descent(Rule.ADAM, rate * math.sqrt(1 - beta2**step) / (1 - beta1**step), self.eps, beta1, beta2)


def _zeros(**arguments: Any) -> dict[str, float]:
    for name, value in arguments.items():
        if number(name, value):
            raise InvalidArgument(f"{name} is {value}, expected 0: a step changes only the rows that have a gradient")
    return dict.fromkeys(arguments, 0.0)
