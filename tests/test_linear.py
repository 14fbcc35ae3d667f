"""The small solves, against NumPy in float64."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcde.engine import linear

CASES = {
    "forms": (linear.inverse_forms, lambda m, v: v.T @ np.linalg.solve(m, v)),
    "root": (
        lambda m, _: linear.inverse_root(m),
        lambda m, _: np.linalg.inv(np.linalg.cholesky(m)),
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.lenient
def test_a_solve_and_its_derivative(name, x64):
    (ours, theirs), rng, step = CASES[name], np.random.default_rng(0), 1e-6
    matrix, change = (a @ a.T / 80 for a in rng.normal(size=(2, 64, 80)))
    vectors, moves = rng.normal(size=(2, 64, 3))
    ahead, behind = (theirs(matrix + s * change, vectors + s * moves) for s in (step, -step))
    assert_allclose(ours(matrix, vectors), theirs(matrix, vectors), atol=1e-9)
    value, slope = jax.jvp(ours, (matrix, vectors), (change, moves))
    assert_allclose(value, theirs(matrix, vectors), atol=1e-9)
    assert_allclose(slope, (ahead - behind) / (2 * step), 1e-5, 1e-5)
