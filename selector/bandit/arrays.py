"""Names for the array types."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Seeds = NDArray[np.uint64]
Encoded = NDArray[np.int8]

TINY = 1e-100
"""Added to a divisor that may be zero. It changes no real count, and its square is still finite."""
