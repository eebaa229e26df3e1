"""An earlier import path of `opwire_ops.graph.tensors`."""

from opwire_ops.graph.tensors import *
