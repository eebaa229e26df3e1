"""Op definitions, graphs, gradients, kernels, the store and the wire codec. Users import these through `opwire`."""

from opwire_ops import catalog as catalog  # fills the registry
from opwire_ops import errors as errors  # names the error classes
from opwire_ops import expressions as expressions  # gives every tensor its members and subscripts
from opwire_ops.graph import inference as inference  # gives every tensor its `infer`
