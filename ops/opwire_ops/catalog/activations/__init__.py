"""Elementwise functions that sit between the layers of a network."""

from opwire_ops.catalog.activations.rectifiers import *  # noqa: F403
from opwire_ops.catalog.activations.smooth import *  # noqa: F403
