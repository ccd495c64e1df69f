"""Reading the stored triangles of XᵀX."""

import math

import numpy as np

from selector.bandit.arrays import Floats


def unfold(triangles: Floats) -> Floats:
    """[..., D, D] symmetric matrices from [..., D (D + 1) / 2] upper triangles, by rows."""
    size = math.isqrt(2 * triangles.shape[-1])
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return triangles.take(places, axis=-1)
