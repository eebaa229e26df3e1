"""An earlier import path of `opwire_ops.core.errors`, by which tracebacks and pickles still name the error classes."""

from opwire_ops.core.errors import *
from opwire_ops.core.errors import OpwireError

for _error in (OpwireError, *OpwireError.__subclasses__()):
    _error.__module__ = __name__
