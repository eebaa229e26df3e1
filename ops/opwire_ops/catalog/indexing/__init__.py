"""Slices, masks, and ops that place values by their indices."""

from opwire_ops.catalog.indexing.slices import *  # noqa: F403
