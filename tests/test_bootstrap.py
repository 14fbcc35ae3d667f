import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import stats

import jaxcde as cde
from jaxcde.inference import bootstrap

X, Y = ref.data(200)
KEY = jax.random.key(0)


def normal_multipliers(key, n):
    return 1 + jax.random.normal(key, (n,))


@pytest.mark.parametrize("scheme", ["exponential", "poisson", "multinomial", normal_multipliers])
def test_draws_have_the_standard_error_of_a_mean(scheme):
    weights = np.r_[np.ones(100), np.zeros(100)]
    draws = cde.bootstrap(KEY, cde.kernel_density(Y, weights=weights), cde.mean, 4000, scheme)
    assert_allclose(draws.std(), Y[:100].std() / 10, rtol=0.05)
    assert_allclose(draws.mean(), Y[:100].mean(), atol=0.01)


@pytest.mark.parametrize("option", [{"groups": np.arange(2000) // 5}, {"lags": 5}])
def test_dependent_rows_are_drawn_together(option):
    y = np.repeat(np.r_[Y, X], 5)
    draws = cde.bootstrap(KEY, cde.kernel_density(y, **option), cde.mean, scheme="multinomial")
    assert_allclose(draws.std(), y.std() / 20, rtol=0.15)


def test_a_draw_recomputes_the_margins_and_keeps_the_bandwidths():
    weights = np.random.default_rng(0).exponential(size=200)
    h = {"x": 0.08, "y": 0.05, "margin": 0.5, "x_margin": 0.3}
    model = cde.quantile_copula(X, Y, bandwidths=h)
    (found,) = cde.bootstrap(
        KEY, model, lambda m: cde.pdf(m, X[:5], Y[:5]), 1, lambda key, n: weights
    )
    assert_allclose(found, ref.quantile_copula(X, Y, X[:5], Y[:5], h, weights), rtol=1e-4)


def test_negative_weights_are_for_raw_forms():
    for form in ("raw", "proper"):
        model = cde.double_kernel(X, Y, form=form)
        draws = cde.bootstrap(KEY, model, lambda m: cde.pdf(m, 0, 0), 5, normal_multipliers)
        assert (np.isnan(draws) == (form == "proper")).all()


def test_draws_do_not_depend_on_the_tiles(monkeypatch):
    model = cde.kernel_regression(X, Y)
    expected = cde.bootstrap(KEY, model, lambda m: cde.mean(m, X[:7]), 50)
    monkeypatch.setattr(bootstrap, "DRAWS_AT_ONCE", 3)
    assert_allclose(
        cde.bootstrap(KEY, model, lambda m: cde.mean(m, X[:7]), 50), expected, atol=1e-5
    )


def test_a_conditional_certainty_band():
    band = cde.certainty_band(KEY, cde.double_kernel(X, Y), [0, 1, np.nan], np.linspace(-6, 6, 9))
    estimate, lower, upper = (np.asarray(part[:2]) for part in band)
    width = (upper - estimate).max()
    assert 0.01 < width < 0.2
    assert_allclose(upper, estimate + width, atol=1e-6)
    assert_allclose(lower, np.maximum(estimate - width, 0), atol=1e-6)


@pytest.mark.parametrize("scheme", ["exponential", "multinomial"])
@pytest.mark.study("multinomial", "poisson")
def test_one_draw_matches_the_error(scheme):
    """Deheuvels' D/D*, with a Gaussian kernel, whose centrings are known in closed form."""
    grid, h = np.linspace(-1, 1, 41), 0.1
    f = stats.norm.pdf(grid, 0, np.hypot(1, h))
    m = grid / (1 + h * h)

    def ratios(key):
        first, second = jax.random.split(key)
        x, noise = jax.random.normal(first, (2, 1000))
        regression = cde.kernel_regression(x, x + noise, bandwidths={"x": h})
        cases = [
            (cde.kernel_density(x, bandwidths={"x": h}), "pdf", f),
            (regression, "moment_density", f * m),
            (regression, "mean", m),
        ]
        bands = [
            (cde.certainty_band(second, model, grid, of=of, scheme=scheme), centre)
            for model, of, centre in cases
        ]
        return jnp.stack(
            [abs(b.estimate - c).max() / (b.upper - b.estimate).max() for b, c in bands]
        )

    found = jax.jit(jax.vmap(ratios))(jax.random.split(KEY, 300))
    assert_allclose(np.median(found, 0), 1, atol=0.1)
