"""The ops. Each module or folder that is named here is a family of built-in ops.

A `_vjp` or a `_formula` reaches the ops of other families as attributes of this package, which is complete by then.
Any other module in this folder is a user's, and is imported as a plugin would be.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from opwire_ops.catalog.activations import *
from opwire_ops.catalog.arithmetic import *
from opwire_ops.catalog.bits import *
from opwire_ops.catalog.checks import *
from opwire_ops.catalog.comparison import *
from opwire_ops.catalog.creation import *
from opwire_ops.catalog.gather import *
from opwire_ops.catalog.indexing import *
from opwire_ops.catalog.layers import *
from opwire_ops.catalog.layout import *
from opwire_ops.catalog.linalg import *
from opwire_ops.catalog.losses import *
from opwire_ops.catalog.matmul import *
from opwire_ops.catalog.merge import *
from opwire_ops.catalog.ordering import *
from opwire_ops.catalog.reduce import *
from opwire_ops.catalog.scatter import *
from opwire_ops.catalog.segment import *
from opwire_ops.catalog.segment_bp import *
from opwire_ops.catalog.special import *
from opwire_ops.catalog.tables import *
from opwire_ops.catalog.unary import *
from opwire_ops.catalog.updaters import *
from opwire_ops.graph import registry

if not TYPE_CHECKING:
    registry.close_catalog()
    _built_in = {op.__name__: op for op in registry.all_ops()}
    for _module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{_module.name}")
    _classes = {op.__name__: op for op in registry.all_ops()} | _built_in
    globals().update(_classes)
    __all__ = list(_classes)
