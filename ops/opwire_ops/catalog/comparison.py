"""Comparisons and Boolean logic, element by element."""

import numpy as np

from opwire_ops.catalog.elementwise import Predicate
from opwire_ops.graph.fields import Condition, Data
from opwire_ops.graph.op import Example


class _Comparison(Predicate):
    """A comparison of two tensors of one dtype. False is less than true."""

    x: Data
    y: Data


class Equals(_Comparison, name="equals", synonyms=["equal"], onnx=["Equal"], tensorflow=["Equal"]):
    """`x == y`, as bools."""

    _function = np.equal
    examples = [Example(x=[1, 0], y=1, result=[True, False])]


class NotEquals(_Comparison, name="not_equals", tensorflow=["NotEqual"]):
    """`x != y`, which is true if either is NaN."""

    _function = np.not_equal
    examples = [Example(x=[1, 2, 3], y=2, result=[True, False, True])]


class Greater(_Comparison, name="greater", onnx=["Greater"], tensorflow=["Greater"]):
    """`x > y`, which is false if either is NaN."""

    _function = np.greater
    examples = [Example(x=[1, 2, 3], y=2, result=[False, False, True])]


class GreaterEqual(_Comparison, name="greater_equal", onnx=["GreaterOrEqual"], tensorflow=["GreaterEqual"]):
    """`x >= y`, which is false if either is NaN."""

    _function = np.greater_equal
    examples = [Example(x=[1, 2, 3], y=2, result=[False, True, True])]


class Less(_Comparison, name="less", onnx=["Less"], tensorflow=["Less"]):
    """`x < y`, which is false if either is NaN."""

    _function = np.less
    examples = [Example(x=[1, 2, 3], y=2, result=[True, False, False])]


class LessEqual(_Comparison, name="less_equal", onnx=["LessOrEqual"], tensorflow=["LessEqual"]):
    """`x <= y`, which is false if either is NaN."""

    _function = np.less_equal
    examples = [Example(x=[1, 2, 3], y=2, result=[True, True, False])]


class _Connective(Predicate):
    """A function of two tensors of bools."""

    x: Condition
    y: Condition

    _unlike_nd4j = "ND4J also takes numbers, and combines their bits as int32. For that, use the `bitwise_*` ops."


class BooleanAnd(_Connective, name="boolean_and", onnx=["And"], tensorflow=["LogicalAnd"]):
    """Whether both `x` and `y` are true."""

    _function = np.logical_and
    examples = [Example(x=[True, True, False], y=[True, False, False], result=[True, False, False])]


class BooleanOr(_Connective, name="boolean_or", onnx=["Or"], tensorflow=["LogicalOr"]):
    """Whether `x` or `y` is true, or both are."""

    _function = np.logical_or
    examples = [Example(x=[True, True, False], y=[True, False, False], result=[True, True, False])]


class BooleanXor(_Connective, name="boolean_xor", onnx=["Xor"]):
    """Whether just one of `x` and `y` is true."""

    _function = np.logical_xor
    examples = [Example(x=[True, True, False], y=[True, False, False], result=[False, True, False])]


class BooleanNot(Predicate, name="boolean_not", onnx=["Not"], tensorflow=["LogicalNot"]):
    """Whether `x` is false."""

    x: Condition

    _function = np.logical_not
    examples = [Example(x=[True, False], result=[False, True])]
