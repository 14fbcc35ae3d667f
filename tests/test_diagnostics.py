"""Scores against closed forms and refits, and the guarantee of conformal sets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import stats

import jaxcde as cde
from jaxcde import diagnostics as dx

X, Y = ref.data(90)
H = {"x": 0.4, "y": 0.5}
W = np.random.default_rng(0).exponential(size=90) * (np.arange(90) > 0)


def closed_forms(x, y, weights):
    """Of a mixture of normals, with a row of `weights` over the training rows for each x."""
    w = weights * stats.norm.pdf(x[:, None], X, H["x"])
    w /= w.sum(1, keepdims=True)

    def distance(step, sd):
        return step * (2 * stats.norm.cdf(step / sd) - 1) + 2 * sd * stats.norm.pdf(step / sd)

    def between(values):
        return np.einsum("ij,jk,ik->i", w, values, w)

    own, pairs, sd = y[:, None] - Y, Y[:, None] - Y, H["y"]
    density = (w * stats.norm.pdf(own, 0, sd)).sum(1)
    return {
        dx.log_score: -np.log(density),
        dx.crps: (w * distance(own, sd)).sum(1) - between(distance(pairs, sd * 2**0.5)) / 2,
        dx.integrated_squared_error: between(stats.norm.pdf(pairs, 0, sd * 2**0.5)) - 2 * density,
    }, (w * stats.norm.cdf(own, 0, sd)).sum(1)


@pytest.mark.parametrize("held_out", [True, False])
def test_scores_and_calibration(held_out):
    model = cde.double_kernel(X, 10 * Y, bandwidths={"x": 0.4, "y": 5}, weights=W)
    x, y = (X[::-1] / 2, Y[::-1] + 0.3) if held_out else (X, Y)
    rows, weights = ((x, 10 * y), {"weights": W}) if held_out else ((), {})
    scores, levels = closed_forms(x, y, W if held_out else W * (1 - np.eye(90)))
    for (score, expected), (add, times) in zip(
        scores.items(), [(np.log(10), 1), (0, 10), (0, 0.1)]
    ):
        expected = expected * times + add
        assert_allclose(score(model, *rows, per_row=True)[1:], expected[1:], 2e-3, 2e-4)
        assert_allclose(score(model, *rows, **weights), expected @ W / W.sum(), 1e-3)
    assert_allclose(dx.pit(model, *rows)[1:], levels[1:], atol=1e-5)
    inside = abs(levels - 0.5) <= np.array([[0.25], [0.45]])
    assert_allclose(
        dx.coverage(model, *rows, level=[0.5, 0.9], **weights), inside @ W / W.sum(), 1e-5
    )


def test_a_discrete_response():
    rng = np.random.default_rng(0)
    values, chances = np.array([0, 1, 5]), np.array([0.5, 0.3, 0.2])
    y = np.repeat(values, [5, 3, 2])
    model = cde.kernel_density(y, kinds="ordered", bandwidths={"x": 0})
    expected = chances @ abs(values - 1) - chances @ abs(values[:, None] - values) @ chances / 2
    assert_allclose(dx.crps(model, [1]), expected, 1e-5)
    assert_allclose(dx.pit(model, [0, 1, 5]), [0.25, 0.65, 0.9], 1e-5)
    found = dx.pit(model, rng.choice(values, 2000, p=chances), key=jax.random.key(0))
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_a_comparison_has_paired_errors():
    models = {
        "wide $": cde.double_kernel(X, Y, bandwidths={"y": 2}),
        "near": cde.double_kernel(X, Y),
    }
    table = dx.compare(models)
    wide, near = (np.float64(dx.log_score(model, per_row=True)) for model in models.values())
    assert table.model == ["near", "wide $"] and "wide $" in repr(table).splitlines()[2]
    assert_allclose(table.score, [near.mean(), wide.mean()], 1e-5)
    assert_allclose(table.error, [stats.sem(near), stats.sem(wide)], 1e-4)
    assert_allclose(table.gap_error, [0, stats.sem(wide - near)], 1e-4)
    with pytest.raises(ValueError, match="different rows"):
        dx.compare([models["near"], cde.double_kernel(X, -Y)])
    with pytest.raises(ValueError, match="missing"):
        dx.compare(models, [0, 1], [0, np.nan])


def holds(regions, y):
    low, high = jnp.moveaxis(regions.intervals, -1, 0)
    return ((low <= y[:, None]) & (y[:, None] <= high)).any(1)


@pytest.mark.parametrize("shift", [0.0, 0.7])
@pytest.mark.study
def test_conformal_sets_cover_even_if_the_model_is_wrong(shift):
    truth, held = cde.simulate.bimodal(), 19
    x, y = truth.sample(jax.random.key(0), 60)
    model = cde.double_kernel(x, y + shift, bandwidths={"x": 0.3, "y": 0.15})

    @jax.jit
    def share(key):
        x, y = truth.sample(key, held + 10)
        return holds(dx.conformal_set(model, x[:held], y[:held], x[held:], 0.8, 2), y[held:]).mean()

    shares = np.array([share(key) for key in jax.random.split(jax.random.key(1), 400)])
    assert 0.8 - 3 * stats.sem(shares) < shares.mean() < 0.92


def test_a_conformal_set_holds_exactly_the_rank_that_the_guarantee_needs():
    model, (x, y) = cde.double_kernel(X, Y), (X[:39] / 2, Y[:39] + 0.2)
    for level, rank in ((0.5, 20), (0.9, 36), (0.91, 37)):
        assert holds(dx.conformal_set(model, x, y, x, level), y).sum() == rank
    everything = dx.conformal_set(model, x, y, x, 0.99)
    assert (np.asarray(everything.intervals[:, 0]) == np.array([-np.inf, np.inf])).all()


def test_bad_input():
    model = cde.double_kernel(X, Y)
    for call, cause in (
        (lambda: dx.log_score(model, X), "y is missing"),
        (lambda: dx.crps(model, X, Y[:5]), "an x for each"),
        (lambda: dx.log_score(model, weights=W), "held-out"),
        (lambda: dx.log_score(cde.kernel_regression(X, Y)), "regression"),
        (lambda: dx.conformal_set(model, None), "has not seen"),
        (lambda: dx.conformal_set(model, [0, 1], [0, np.nan], 0), "1 missing"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
