"""An earlier import path of `opwire_ops.graph.op`."""

from opwire_ops.graph.op import *
