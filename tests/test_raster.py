"""A Gaussian density on a grid, against a float64 sum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxcde as cde
from jaxcde.sums import raster

N = 3000
RNG = np.random.default_rng(0)
X, NOISE, OTHER = RNG.normal(size=(3, N))
WEIGHTS = RNG.exponential(size=N) * (np.arange(N) % 9 > 0)
SAMPLES = {
    "a line": X[:, None],
    "far from 0": 1e6 + np.c_[X, X + NOISE],
    "heavy tails": np.c_[X, (NOISE / OTHER).clip(-300, 300)],
    "heaps": np.c_[X, NOISE].round(),
    "three columns": np.c_[X, NOISE, np.exp(OTHER)],
}


def crossings(rows, size):
    lines = (np.quantile(column, np.linspace(0, 1, size)) + 0.13 for column in rows.T)
    return np.stack(np.meshgrid(*lines), -1).reshape(-1, rows.shape[1])


def expected(rows, weights, h, points):
    return np.array([np.average(stats.norm.pdf(p, rows, h).prod(1), 0, weights) for p in points])


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["equal", "weighted"])
@pytest.mark.study("a line", "far from 0", "three columns")
def test_it_is_the_exact_density(name, weights, monkeypatch):
    rows, answers, density = SAMPLES[name], [], raster.density
    monkeypatch.setattr(raster, "density", lambda *a: answers.append(density(*a)) or answers[-1])
    h, points = [0.1, 0.2, 0.3][: rows.shape[1]], RNG.permutation(crossings(rows, 9))[1:]
    model = cde.kernel_density(rows, bandwidths={"x": h}, weights=weights, engine="lattice")
    found, true = cde.pdf(model, points), expected(rows, weights, h, points)
    assert answers[0] is not None and (found >= 0).all()
    assert_allclose(found, true, 1e-3, 2e-6 * true.max())


def test_frames_and_distributions_give_the_same():
    rows = pd.DataFrame(SAMPLES["heaps"], columns=["a", "b"])
    points = pd.DataFrame(crossings(rows.to_numpy(), 9), columns=["a", "b"])
    model = cde.kernel_density(rows, bandwidths={"x": 0.2}, engine="lattice")
    assert np.array_equal(cde.predict(model).pdf(points[["b", "a"]]), cde.pdf(model, points))


def test_it_leaves_scattered_and_missing_points_to_the_lattice():
    rows, h = np.float32(SAMPLES["heaps"]), np.ones(2)
    grid = crossings(rows, 9)
    for points in np.c_[X, NOISE], np.r_[grid, [[np.nan, 0]]], np.r_[grid, [[0, -np.inf]]]:
        assert raster.density(rows, None, h, points) is None
    assert not raster.density(rows, None, h, grid + 500).any()
