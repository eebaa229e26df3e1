import numpy as np

import opwire as ow
from tests.support.references import Reference, at, elementwise

REFERENCES = [
    Reference(ow.Equals, np.equal, elementwise((0, 1), (0, 1)), edges=[at([1, 0, np.nan], [1, -0.0, np.nan])]),
]
