"""Slices, masks, and ops that place values by their indices."""

from opwire_ops.catalog.indexing.placing import *  # noqa: F403
from opwire_ops.catalog.indexing.slices import *  # noqa: F403
