"""Linear algebra: diagonals, products, factorizations and solvers."""

from opwire_ops.catalog.linalg.determinants import *  # noqa: F403
from opwire_ops.catalog.linalg.diagonals import *  # noqa: F403
from opwire_ops.catalog.linalg.factorizations import *  # noqa: F403
from opwire_ops.catalog.linalg.products import *  # noqa: F403
from opwire_ops.catalog.linalg.solvers import *  # noqa: F403
