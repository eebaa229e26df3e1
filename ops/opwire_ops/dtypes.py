"""An earlier import path of `opwire_ops.core.dtypes`."""

from opwire_ops.core.dtypes import *
