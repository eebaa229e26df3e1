"""The ops. Every module in this folder is imported, so defining a class in one is all that adds an op.

A `_vjp` reaches the ops of other modules as attributes of this package, which is complete by then.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from opwire_ops.graph import registry

if TYPE_CHECKING:
    from opwire_ops.catalog.arithmetic import *
    from opwire_ops.catalog.checks import *
    from opwire_ops.catalog.creation import *
    from opwire_ops.catalog.gather import *
    from opwire_ops.catalog.layout import *
    from opwire_ops.catalog.matmul import *
    from opwire_ops.catalog.merge import *
    from opwire_ops.catalog.ordering import *
    from opwire_ops.catalog.reduce import *
    from opwire_ops.catalog.scatter import *
    from opwire_ops.catalog.segment import *
    from opwire_ops.catalog.segment_bp import *
    from opwire_ops.catalog.special import *
    from opwire_ops.catalog.unary import *
else:
    for _module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{_module.name}")
    __all__ = [op.__name__ for op in registry.all_ops()]
    globals().update((op.__name__, op) for op in registry.all_ops())
