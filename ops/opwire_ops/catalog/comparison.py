"""Comparisons and Boolean logic, element by element."""

import numpy as np

from opwire_ops.catalog.elementwise import ExactBinary
from opwire_ops.graph.fields import Data
from opwire_ops.graph.op import Example


class Equals(ExactBinary, name="equals", synonyms=["equal"], onnx=["Equal"], tensorflow=["Equal"]):
    """`x == y`, as bools."""

    x: Data
    y: Data

    _function = np.equal
    examples = [Example(x=[1, 0], y=1, result=[True, False])]

    def _dtype(self, dtype: str) -> str:
        return "bool"
