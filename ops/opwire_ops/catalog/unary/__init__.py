"""Elementwise ops on one tensor."""

from opwire_ops.catalog.unary.algebraic import *  # noqa: F403
from opwire_ops.catalog.unary.copies import *  # noqa: F403
from opwire_ops.catalog.unary.finiteness import *  # noqa: F403
from opwire_ops.catalog.unary.rounding import *  # noqa: F403
from opwire_ops.catalog.unary.transcendental import *  # noqa: F403
