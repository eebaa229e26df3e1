"""An earlier import path of `opwire_ops.core.spec`."""

from opwire_ops.core.spec import *
