import functools

import jax
import numpy as np
import optax
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import optimize

import jaxcde as cde
from jaxcde.estimators import binnable, smoother
from jaxcde.selection import select

X, Y = ref.data(200)
PLAIN = functools.partial(cde.loo_loss, robust=False)


@functools.cache
def optimum():
    def loss(log_h):
        return ref.mean_loss(
            np.diag(ref.double_kernel(X, Y, X, Y, *np.exp(log_h), weights=ref.others(200)))
        )

    return optimize.minimize(loss, [-1, -1])


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.1), optax.lbfgs()])
def test_any_optimiser_reaches_the_optimum(optimizer):
    model, report = cde.select(cde.double_kernel(X, Y), optimizer, loss=PLAIN)
    assert report.converged
    assert_allclose(report.loss, optimum().fun, atol=1e-5)
    assert_allclose(list(model.bandwidths.values()), np.exp(optimum().x), rtol=0.02)


@pytest.mark.parametrize("start", [None, {"y": 0.3}])
def test_a_floor_on_one_bandwidth_does_not_stop_the_others(start):
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    y = np.round(x + y / 2)
    model, report = cde.select(cde.double_kernel(x, y, bandwidths=start))
    assert_allclose(model.bandwidths["y"], 0.5, 1e-3)
    hs = np.geomspace(0.05, 1, 30)
    others = [cde.double_kernel(x, y, bandwidths={"x": h, "y": 0.5}) for h in hs]
    assert report.loss < min(cde.loo_loss(each.params, each) for each in others) + 1e-4


def test_fixed_bandwidths_stay():
    model = cde.fit(X, Y, cde.double_kernel, bandwidths={"y": 0.9}, fixed=["y"])
    assert_allclose(model.bandwidths["y"], 0.9, rtol=1e-6)
    assert model.bandwidths["x"] != cde.double_kernel(X, Y).bandwidths["x"]


def test_failures_are_reported():
    with pytest.warns(UserWarning, match="without converging"):
        cde.fit(X, Y, cde.double_kernel, max_steps=1)
    assert cde.select(cde.double_kernel(X, Y > 0), loss=PLAIN)[1].at_bound
    assert not cde.select(cde.double_kernel(X, Y), optax.sgd(1e6))[1].converged


def test_a_kernel_with_a_jump_is_tuned():
    start = cde.double_kernel(X, Y, kernel="uniform", bandwidths={"x": 2.5, "y": 3})
    model, report = cde.select(start)
    assert_allclose(report.loss, cde.loo_loss(model.params, model), rtol=1e-6)
    smooth = cde.select(
        cde.double_kernel(X, Y, kernel="epanechnikov").replace(params=start.params)
    )[0]
    for key in "xy":  # The two have the same standard deviation.
        assert_allclose(model.bandwidths[key] / 3**0.5, smooth.bandwidths[key] / 5**0.5, rtol=0.01)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_regression_ignores_units_and_outliers(unit):
    clean = cde.fit(X, Y, cde.kernel_regression).bandwidths["x"]
    assert_allclose(cde.fit(X, unit * Y, cde.kernel_regression).bandwidths["x"], clean, rtol=1e-2)
    spoilt = cde.fit(X, np.r_[1e6, Y[1:]] * unit, cde.kernel_regression)
    assert_allclose(spoilt.bandwidths["x"], clean, rtol=0.3)


def test_a_density_of_rounded_values_stays_smooth():
    assert 0.45 < cde.fit(Y.round()).bandwidths["x"] < 0.7


@pytest.mark.study
def test_local_parametric_tunes():
    start = cde.local_parametric(X[:40], Y[:40])
    model, report = cde.select(start, max_steps=8)
    assert report.loss < cde.select(start, max_steps=1)[1].loss
    assert np.isfinite(list(model.bandwidths.values())).all()


@pytest.mark.parametrize("estimator", [cde.local_polynomial, cde.adaptive_kernel])
@pytest.mark.study
@pytest.mark.optimised
def test_the_shortcuts_of_a_large_search_cost_little(estimator, monkeypatch):
    truth = cde.simulate.heteroscedastic()
    rows, held = (truth.sample(jax.random.key(k), 900) for k in range(2))
    full = cde.select(estimator(*rows, engine="xla"))[0]
    monkeypatch.setattr(smoother, "searched_rows", lambda: 300)
    monkeypatch.setattr(select, "searched_rows", lambda: 300)
    monkeypatch.setattr(select, "learned_rows", lambda: 300)
    monkeypatch.setattr(binnable, "FEWEST_BINNED", 900)
    model = estimator(*rows)
    assert model.search_space().batched
    quick = cde.select(model)[0]
    assert len(quick.sample) == 900
    assert cde.log_pdf(quick, *held).mean() > cde.log_pdf(full, *held).mean() - 0.03


@pytest.mark.study
def test_a_search_on_batches_that_diverges_or_stops_short_says_so():
    x, y = ref.data(120)
    assert not cde.select(cde.local_kriging(x, y), optax.sgd(1e3))[1].converged
    with pytest.warns(UserWarning, match="without converging"):
        cde.fit(x, y, max_steps=1)


@pytest.mark.study
def test_a_partial_of_the_loss_is_the_same_search():
    model = cde.local_kriging(*ref.data(120))
    first, second = (
        cde.select(model, loss=f) for f in (cde.loo_loss, functools.partial(cde.loo_loss))
    )
    assert first[1].loss == second[1].loss and first[1].steps == second[1].steps == 100


def test_batches_with_a_loss_that_takes_no_rows():
    _, report = cde.select(cde.double_kernel(X, Y), loss=lambda p, m: PLAIN(p, m), batch=40)
    assert_allclose(report.loss, optimum().fun, atol=1e-5)


def test_batches_report_the_loss_of_a_kernel_with_a_jump():
    model, report = cde.select(cde.double_kernel(X, Y, kernel="uniform"), batch=40)
    assert_allclose(report.loss, cde.loo_loss(model.params, model), 1e-5)


def test_a_line_search_on_batches_ignores_units():
    optimizer, start = optax.lbfgs(), {"bandwidths": {"x": 3.0}}
    own, small = (
        cde.select(cde.kernel_regression(X, y, **start), optimizer, batch=40)[0]
        for y in (Y, Y / 100)
    )
    assert own.bandwidths["x"] < 1
    assert_allclose(small.bandwidths["x"], own.bandwidths["x"], 0.05)


def test_an_optimiser_that_accumulates_steps():
    _, report = cde.select(
        cde.double_kernel(X, Y), optax.MultiSteps(optax.adam(0.1), 2), loss=PLAIN, max_steps=400
    )
    assert_allclose(report.loss, optimum().fun, atol=1e-5)


def test_a_partial_of_a_density_takes_no_y():
    assert (
        cde.fit(Y, estimator=functools.partial(cde.kernel_density)).bandwidths
        == cde.fit(Y, estimator=cde.kernel_density).bandwidths
    )
    with pytest.raises(ValueError, match="Leave y out"):
        cde.fit(X, Y, cde.kernel_density)
