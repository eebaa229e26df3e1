"""Op definitions, graphs, gradients, kernels and the wire codec. Users import these through `opwire`."""

from opwire_ops import catalog as catalog  # fills the registry
