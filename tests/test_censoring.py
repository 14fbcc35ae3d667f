"""Censored responses, against Kaplan and Meier's estimate and against the truth."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxcde as cde
from jaxcde import diagnostics

N, KEY = 400, jax.random.key(0)
rng = np.random.default_rng(7)
ALL_X = rng.normal(size=N + 2000)
TRUTH = stats.expon(scale=np.exp(ALL_X / 2))
# The follow-up depends on x, and ends at 3.
LIMITS = np.minimum(rng.exponential(3 * np.exp(-ALL_X / 3)), 3)
ALL_Y = np.minimum(TRUTH.rvs(random_state=rng), LIMITS)
ALL_CENSORED = ALL_Y == LIMITS
X, Y, CENSORED = ALL_X[:N], ALL_Y[:N], ALL_CENSORED[:N]
TIMES = np.array([0.3, 1, 2, 2.8])
ESTIMATORS = {"default": None, "double_kernel": cde.double_kernel}
ESTIMATORS |= {"quantile_copula": cde.quantile_copula}

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
pytestmark = [pytest.mark.study("quantile_copula"), pytest.mark.optimised("default")]


def product_limit(weights, time):
    return 1 - np.prod(
        [
            1 - weights[row] / weights[Y[row] <= Y].sum()
            for row in np.flatnonzero(~CENSORED & (time >= Y))
        ]
    )


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.study
def test_narrow_kernels_in_y_give_berans_estimate(side):
    model = cde.double_kernel(
        X, side * Y, censored=side * CENSORED, bandwidths={"x": 0.5, "y": 1e-5}
    )
    expected = np.array([product_limit(stats.norm.pdf(X, 0.4, 0.5), time) for time in TIMES])
    assert_allclose(cde.cdf(model, 0.4, side * TIMES), expected if side > 0 else 1 - expected, 1e-4)


def test_both_sides_give_turnbulls_estimate():
    y, (low, high) = np.ceil(4 * ALL_Y[:N]), np.random.default_rng(0).integers(1, 7, (2, N))
    y, censored = np.clip(y, low // 2 + 0.5, high + 3.5), 0 * low
    censored = np.where(y == high + 3.5, 1, np.where(y == low // 2 + 0.5, -1, 0))
    places = np.r_[np.unique(y[censored == 0]), np.inf]
    possible = np.sign(places - y[:, None]) == censored[:, None]
    shares = np.full(len(places), 1 / len(places))
    for _ in range(2000):
        shares *= (possible / (possible @ shares)[:, None]).mean(0)
    model = cde.kernel_density(y, censored=censored, bandwidths={"x": 0.01})
    assert_allclose(cde.cdf(model, places[:-1] + 0.4), shares.cumsum()[:-1], atol=1e-4)


@every_estimator
@pytest.mark.study("default")
def test_survival_is_near_the_truth_and_unknown_past_the_follow_up(name):
    model = cde.fit(X, Y, ESTIMATORS[name], censored=CENSORED)
    at, new = np.array([-1.0, 0.0, 1.0]), (ALL_X[N:], ALL_Y[N:])
    given = cde.predict(model, at)
    found = np.asarray(given.cdf(np.r_[TIMES, 3, 50], grid=True))
    assert abs(found[:, :4] - stats.expon.cdf(TIMES, 0, np.exp(at / 2)[:, None])).mean() < 0.06
    assert_allclose(found[:, -1], found[:, -2], atol=1e-6)
    assert given[2].quantile(0.99) == np.inf
    truth = np.where(ALL_CENSORED, TRUTH.logsf(ALL_Y), TRUTH.logpdf(ALL_Y))[N:].mean()
    assert diagnostics.log_score(model, *new, censored=ALL_CENSORED[N:]) + truth < 0.07


def test_queries_and_diagnostics():
    model = cde.double_kernel(X, Y, censored=CENSORED, support=(0, None))
    given, grid = cde.predict(model, 0.5), np.linspace(0, 3, 3001)
    cdf, draws = np.asarray(given.cdf(grid), float), np.asarray(given.sample(KEY, 2000))
    assert abs(np.isinf(draws).mean() - (1 - cdf[-1])) < 0.03 and draws[draws < np.inf].max() <= 3
    assert_allclose(given.expect(lambda y: jnp.minimum(y, 3)), np.trapezoid(1 - cdf, grid), 1e-3)
    assert given.hdr(0.99).intervals[0].tolist() == [0, np.inf]
    held = [0.5] * 3, [1, 1, 9]
    flags = {"censored": [True, False, False]}
    assert_allclose(
        diagnostics.pit(model, *held, **flags),
        [(1 + cdf[1000]) / 2, cdf[1000], (1 + cdf[-1]) / 2],
        1e-4,
    )
    below, above = np.trapezoid(cdf[:1001] ** 2) / 1e3, np.trapezoid((1 - cdf[1000:]) ** 2) / 1e3
    crps = [below, below + above, np.trapezoid(cdf**2, grid)]
    assert_allclose(diagnostics.crps(model, *held, **flags, per_row=True), crps, 2e-3)


@pytest.mark.study
@every_estimator
@pytest.mark.parametrize("marked", [True, False])
def test_a_top_code_leaves_what_lies_under_it(name, marked):
    y = np.exp(ALL_X / 3 + np.random.default_rng(0).normal(0, 0.4, len(ALL_X)))
    code, at = np.quantile(y, 0.95), [-1, -0.5, 0, 0.5]
    full = cde.fit(ALL_X, y, ESTIMATORS[name])
    coded = cde.fit(
        ALL_X, np.minimum(y, code), ESTIMATORS[name], censored=y >= code if marked else None
    )
    assert cde.quantile(coded, 3, 0.95) == (np.inf if marked else np.float32(code))
    assert_allclose(cde.quantile(coded, at, 0.9), cde.quantile(full, at, 0.9), 0.03)


@pytest.mark.study
@every_estimator
def test_censored_counts(name):
    law = stats.poisson(3 * np.exp(ALL_X / 3))
    y = law.rvs(random_state=0)
    model = cde.fit(ALL_X, np.minimum(y, 5), ESTIMATORS[name], censored=y >= 5)
    assert_allclose(cde.cdf(model, 0, [0, 2, 4, 9]), stats.poisson.cdf([0, 2, 4, 4], 3), atol=0.04)


def censored(**options):
    return cde.double_kernel(X, Y, **{"censored": CENSORED} | options)


BAD = {
    "lies above 3, so its mean is unknown": lambda: cde.mean(censored(), 0),
    "its variance is unknown": lambda: cde.variance(censored(), 0),
    "psi that varies": lambda: cde.expect(censored(), 0, lambda y: jnp.minimum(y, 4)),
    "other than 0": lambda: censored(censored=2 * CENSORED),
    "marks every row": lambda: censored(censored=np.ones(N)),
    r"censored has shape \(3,\)": lambda: censored(censored=[0, 1, 0]),
    "may or may not lie": lambda: censored(atoms=[3]),
    "censored needs the default": lambda: cde.local_polynomial(X, Y, censored=CENSORED),
    "Use bootstrap": lambda: cde.independence_test(KEY, censored()),
    "have their own": lambda: diagnostics.pit(censored(), censored=CENSORED),
    "squared error is unknown": lambda: diagnostics.integrated_squared_error(censored()),
}


@pytest.mark.parametrize("message", BAD)
def test_what_the_data_cannot_tell_is_an_error(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
