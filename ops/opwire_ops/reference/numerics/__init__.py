"""Special functions on float64 arrays: SciPy where it is right, our own code where it is not."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
