"""An earlier import path of `opwire_ops.graph.fields`."""

from opwire_ops.graph.fields import *
