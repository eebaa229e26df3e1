"""Elementwise functions that sit between the layers of a network."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.elementwise import ExactUnary, Unary
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.fields import TArg
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor


class Relu(ExactUnary, name="relu", onnx=["Relu"], tensorflow=["Relu"]):
    """`max(x, cutoff)`, where `cutoff` is 0 unless it is given. The gradient at the cutoff is 0.

    For integers, the cutoff is converted as `cast` would convert it.
    """

    cutoff: TArg | None = None

    examples = [Example(x=[2, -3], result=[2, 0]), Example(x=[2, 5], cutoff=3, result=[3, 5])]

    def _function(self, x: Array) -> Array:
        if not self.cutoff:
            return np.maximum(x, np.zeros((), x.dtype))
        (cutoff,) = ops.Cast(self.cutoff, x.dtype)._compute(np.array([self.cutoff]))
        return np.maximum(x, cutoff.reshape(()))

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.Select(ops.Equals(self, self.cutoff or 0), 0, seed)}


class Sigmoid(Unary, name="sigmoid", onnx=["Sigmoid"], tensorflow=["Sigmoid"]):
    """`1 / (1 + exp(-x))`, without overflow."""

    examples = [Example(x=[0, 2], result=[0.5, 0.8807970779778823])]

    def _function(self, x: Array) -> Array:
        small = np.exp(-np.abs(x))
        return np.asarray(np.where(x < 0, small, 1) / (1 + small))

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * self * Sigmoid(ops.Neg(self.x))}  # 1 - self would cancel for large x


class Softplus(Unary, name="softplus", onnx=["Softplus"], tensorflow=["Softplus"]):
    """`log(1 + exp(x))`, without overflow."""

    examples = [Example(x=[0, 100], result=[0.6931471805599453, 100.0])]

    def _function(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * Sigmoid(self.x)}
