"""The simulated models, the rules of thumb, and the papers' limits against simulation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxcde as cde
from jaxcde import asymptotics, rules, simulate

KEY = jax.random.key(0)
FRANK = simulate.frank()
ESTIMATORS = {
    "quantile_copula": cde.quantile_copula,
    "double_kernel": cde.double_kernel,
    "local_linear": cde.local_polynomial,
    "local_quadratic": functools.partial(cde.local_polynomial, degree=2),
    "local_parametric": cde.local_parametric,
}


@pytest.mark.parametrize("name", ["frank", "heteroscedastic", "bimodal", "skewed", "heavy_tailed"])
@pytest.mark.study("frank")
def test_a_truth_agrees_with_its_samples(name):
    truth, grid = getattr(simulate, name)(), np.linspace(-40, 40, 16001)
    x, y = truth.sample(KEY, 5000)
    assert stats.kstest(np.asarray(truth.cdf(x, y)), "uniform").pvalue > 0.01
    density = np.asarray(truth.pdf(0.7, grid), float)
    assert_allclose(
        integrate.cumulative_trapezoid(density, grid), truth.cdf(0.7, grid[1:]), atol=1e-4
    )
    assert_allclose(np.trapezoid(density * grid, grid), truth.mean(0.7), atol=1e-4)
    assert_allclose(truth.y_pdf(0.3), truth.pdf(x, 0.3).mean(), rtol=0.05)


def test_frank_has_the_stated_dependence():
    assert_allclose(
        stats.kendalltau(*map(np.asarray, FRANK.sample(KEY, 20000))).statistic, -0.431, atol=0.01
    )


def test_rules_of_thumb():
    x = np.random.default_rng(0).normal(size=(500, 2)) * [1, 10]
    assert_allclose(rules.scott(x), stats.gaussian_kde(x.T).factor * x.std(0, ddof=1), rtol=1e-5)
    peaked = x[:, 0] * abs(x[:, 0])
    assert_allclose(rules.silverman(peaked), 0.9 * stats.iqr(peaked) / 1.34 * 500**-0.2, rtol=1e-4)
    assert_allclose(rules.scott(x, kernel="epanechnikov") / rules.scott(x), 2.214, rtol=1e-3)


def test_the_plug_in_finds_the_best_bandwidth_for_two_modes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20000) + rng.choice([-10, 10], 20000)
    best = (4 / 3 / 10000) ** 0.2  # For either half on its own.
    assert_allclose(rules.improved_sheather_jones(x), best, rtol=0.1)
    assert_allclose(rules.improved_sheather_jones(np.r_[1e6, x[1:]]), best, rtol=0.1)
    assert 0.5 <= rules.improved_sheather_jones(x.round()) < 1.5
    padded = rules.improved_sheather_jones(
        np.r_[x[:9000], np.full(11000, np.nan)], np.arange(20000) < 9000
    )
    assert_allclose(padded, best * (20 / 9) ** 0.2, rtol=0.1)


def study(name, h, statistic, n, samples):
    def build(key):
        options = {"kernel": "epanechnikov", "form": "raw", "bandwidths": h}
        return ESTIMATORS[name](*FRANK.sample(key, n), **options)

    keys = jax.random.split(KEY, samples)
    return build(KEY), jax.jit(lambda keys: jax.lax.map(lambda k: statistic(build(k)), keys))(keys)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.study
@pytest.mark.optimised
def test_bias(name):
    x, y = np.array([0.0, 0.4]), np.array([0.0, -0.4])
    h = (
        {"x": 0.2, "y": 0.2, "margin": 0.05}
        if name == "quantile_copula"
        else {"x": 0.45, "y": 0.45}
    )
    model, values = study(name, h, lambda m: cde.pdf(m, x, y), 50_000, 30)
    assert_allclose(
        values.mean(0) - FRANK.pdf(x, y), asymptotics.bias(model, x, y, FRANK), rtol=0.25
    )


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.study
@pytest.mark.optimised
def test_variance_and_intervals(name):
    x, y = np.linspace(-0.8, 0.8, 9), np.linspace(0.8, -0.8, 9)
    h = {"x": 0.03, "y": 0.03} if name == "quantile_copula" else {"x": 0.1, "y": 0.08}
    model, band = study(name, h, lambda m: asymptotics.normal_interval(m, x, y), 12_000, 100)
    assert_allclose(
        (band.estimate.var(0) / asymptotics.variance(model, x, y, FRANK)).mean(), 1, atol=0.2
    )
    centre = band.estimate.mean(0)
    assert 0.92 < ((band.lower <= centre) & (centre <= band.upper)).mean() < 0.98


@pytest.mark.study
@pytest.mark.optimised
def test_the_sup_norm_limit():
    grid, h = np.linspace(-1, 1, 201), {"x": 0.04}

    def one(key):
        x, y = FRANK.sample(key, 10_000)
        options = {"kernel": "epanechnikov", "bandwidths": h}
        density, regression = (
            cde.kernel_density(x, **options),
            cde.kernel_regression(x, y + 1, **options),
        )
        curves = (
            cde.pdf(density, grid),
            cde.moment_density(regression, grid),
            cde.mean(regression, grid),
        )
        cases = (density, "pdf"), (regression, "moment_density"), (regression, "mean")
        return jnp.stack(curves), jnp.stack([asymptotics.sup_error(m, grid, of) for m, of in cases])

    curves, limits = jax.jit(lambda keys: jax.lax.map(one, keys))(jax.random.split(KEY, 30))
    ratios = np.median(abs(curves - curves.mean(0)).max(2) / limits, 0)
    assert ((ratios > 0.65) & (ratios < 1.1)).all()


def test_what_the_limits_do_not_cover_is_refused():
    with pytest.raises(ValueError, match="beta"):
        asymptotics.variance(cde.quantile_copula(*FRANK.sample(KEY, 50)), 0, 0)
