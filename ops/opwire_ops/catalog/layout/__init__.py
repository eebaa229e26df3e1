"""Ops that rearrange, repeat or join values without changing them."""

from opwire_ops.catalog.layout.copying import *  # noqa: F403
from opwire_ops.catalog.layout.joining import *  # noqa: F403
from opwire_ops.catalog.layout.reshaping import *  # noqa: F403
