"""Reductions along whole axes, running totals and counts."""

from opwire_ops.catalog.reduce.counting import *  # noqa: F403
from opwire_ops.catalog.reduce.folds import *  # noqa: F403
from opwire_ops.catalog.reduce.running import *  # noqa: F403
from opwire_ops.catalog.reduce.selection import *  # noqa: F403
from opwire_ops.catalog.reduce.statistics import *  # noqa: F403
