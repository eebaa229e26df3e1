"""NumPy's meaning of a tensor's members and subscripts, in terms of ops. Importing this fills `expression.RULES`."""

from opwire_ops.expressions import members as members
from opwire_ops.expressions import subscripts as subscripts
