"""Op definitions, graphs, gradients, kernels and the wire codec. Users import these through `opwire`."""
