"""Linear algebra: diagonals, products, factorizations and solvers.

A matrix is the last two axes of a tensor, and any axes before those are a batch.

The determinants, factorizations and solvers go through LAPACK in float64, so their last bits follow it. Integers give
float64. A matrix that holds NaN or an infinity gives NaN throughout, and the rest of its batch is not affected. A
server refuses at once the work that it could not finish within its time limit.
"""

from opwire_ops.catalog.linalg.determinants import *  # noqa: F403
from opwire_ops.catalog.linalg.diagonals import *  # noqa: F403
from opwire_ops.catalog.linalg.factorizations import *  # noqa: F403
from opwire_ops.catalog.linalg.products import *  # noqa: F403
from opwire_ops.catalog.linalg.solvers import *  # noqa: F403
