"""Bands from the pilot with a trend, a scale and a shape. Each true curve is SciPy's."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxcde as cde
from jaxcde.inference.location_scale import band as bands

KEY, LEVELS, N = jax.random.key(0), np.array([0.1, 0.5, 0.9]), 1000
AT = np.linspace([-1, 1, 0], [1, -1, 1], 4)


def centre(x):
    return x[:, 0] + x[:, 0] * x[:, 1]


def data(seed=0, n=N, d=3):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d))
    return x, centre(x) + rng.normal(size=n)


def holds(band, truth):
    return bool(np.all((band.lower <= truth + 1e-6) & (truth - 1e-6 <= band.upper)))


def half(band):
    return np.asarray(band.upper - band.lower) / 2


def cdf_band(model, **options):
    return cde.confidence_band(KEY, model, AT, [-1, 0, 1], "cdf", **options)


TRUE_CDF = stats.norm.cdf(np.array([-1, 0, 1]) - centre(AT)[:, None])


def test_an_untuned_model_gets_a_narrow_band_that_holds_an_interaction():
    found = [cdf_band(cde.local_kriging(*data(seed))) for seed in range(20)]
    assert sum(holds(band, TRUE_CDF) for band in found) >= 19
    assert np.mean([half(band) for band in found]) < 0.25


@pytest.mark.study
def test_rows_without_weight_do_not_count():
    (x, y), kept = data(), np.arange(N) % 4 > 0
    first, second = (cdf_band(cde.local_kriging(x, each, weights=kept)) for each in (y, y * kept))
    assert_allclose(first, second, atol=1e-3)


@pytest.mark.study
def test_groups_widen_a_band_to_that_of_the_distinct_rows():
    x, y = data(n=N // 4)
    copied = cde.local_kriging(np.repeat(x, 4, 0), np.repeat(y, 4), groups=np.arange(N) // 4)
    expected = half(cdf_band(cde.local_kriging(x, y))).mean()
    assert_allclose(half(cdf_band(copied)).mean(), expected, rtol=0.25)


@pytest.mark.study
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_every_curve_of_the_default(noise):
    x, y = data()
    y = x[:, 0] + noise * (y - centre(x))
    model, law = cde.fit(x, y), stats.norm(AT[:, :1], noise)
    grid = AT[:, 0] + noise / 2
    assert holds(cde.confidence_band(KEY, model, AT, grid), law.pdf(grid))
    mean = cde.confidence_band(KEY, model, np.r_[AT, [[0, 0, np.inf], [30, 0, 0]]], of="mean")
    assert holds(jax.tree.map(lambda a: a[:4], mean), AT[:, 0]) and np.isnan(half(mean)[4])
    assert half(mean)[:4].max() < noise < half(mean)[5]
    levels = np.r_[0, 1e-4, LEVELS]
    band = cde.confidence_band(KEY, model, AT, levels, "quantile")
    assert holds(band, law.ppf(levels)) and np.isneginf(band.lower[:, :2]).all()
    assert half(band)[:, 2:].max() < noise
    assert (half(cdf_band(model, uniform=False)) <= half(cdf_band(model)) + 1e-7).all()


@pytest.mark.study
@pytest.mark.parametrize("estimator", [cde.double_kernel, cde.kernel_regression])
def test_plain_estimators_take_any_number_of_covariates(estimator):
    (x, y), at = data(d=30), np.c_[AT, np.zeros((4, 27))]
    band = cde.confidence_band(KEY, estimator(x, y), at, of="mean")
    assert holds(band, centre(at)) and holds(band, band.estimate) and half(band).max() < 2


@pytest.mark.study
def test_a_frame_with_categories_and_gaps():
    x, y = data()
    job = np.where(x[:, 2] > 0, "a", "b")
    frame = pd.DataFrame(
        {"u": x[:, 0], "v": np.where(np.arange(N) % 5, x[:, 1], np.nan), "job": job}
    )
    model = cde.fit(frame, y - centre(x) + x[:, 0] * np.where(job == "a", 1, -1))
    band = cde.confidence_band(KEY, model, {"u": 1, "v": [0, None], "job": ["a", "b"]}, of="mean")
    assert holds(band, np.array([1, -1])) and half(band).max() < 0.6


@pytest.mark.study
def test_the_limits_of_counts_and_atoms_land_on_them():
    (x, y), rng = data(), np.random.default_rng(1)
    counts = cde.fit(x, rng.poisson(np.exp(1 + x[:, 0] / 2)))
    band = cde.confidence_band(KEY, counts, AT, LEVELS, "quantile")
    assert holds(band, stats.poisson(np.exp(1 + AT[:, :1] / 2)).ppf(LEVELS))
    assert_allclose(band, np.round(band))
    for low, high in [(0, np.inf), (-np.inf, 2), (0, 1)]:
        band = cde.confidence_band(KEY, cde.fit(x, y.clip(low, high)), AT, LEVELS, "quantile")
        assert holds(band, stats.norm.ppf(LEVELS, centre(AT)[:, None]).clip(low, high))
        assert band.upper[0, 0] == 0 if low == 0 else band.upper.max() == high


@pytest.mark.study
@pytest.mark.parametrize("estimator", [None, cde.double_kernel])
def test_censored_rows_widen_a_band_and_nothing_is_known_past_the_follow_up(estimator):
    (x, y), end = data(), np.random.default_rng(1).uniform(-1, 1.5, N)
    model = cde.fit(x, np.minimum(y, end), estimator, censored=end < y)
    band = cdf_band(model)
    assert holds(band, TRUE_CDF) and half(band).mean() < 0.35
    assert (cde.confidence_band(KEY, model, AT, 3, "cdf").upper == 1).all()
    assert np.isposinf(cde.confidence_band(KEY, model, AT[2], 0.95, "quantile").upper)


@pytest.mark.study
def test_a_band_under_jit_on_few_rows_and_on_thinned_ones(monkeypatch):
    model = cde.local_kriging(*data())
    assert_allclose(jax.jit(cdf_band)(model), cdf_band(model), atol=0.03)
    assert np.median(half(cdf_band(cde.local_kriging(*data(n=5))))) > 0.3
    monkeypatch.setattr(bands, "MOST_ROWS", 500)
    assert holds(cdf_band(model.replace()), TRUE_CDF)
