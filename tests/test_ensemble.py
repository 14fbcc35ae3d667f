"""Learned metrics, trends, stacks and the ensemble."""

import functools

import jax
import learned
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose

import jaxcde as cde
from jaxcde.inference.bootstrap import reweighted

KEY = jax.random.key(0)


def shaken(model):
    """The model away from its start, where many terms vanish."""
    rng = np.random.default_rng(0)
    return model.replace(
        params=jax.tree.map(lambda p: p + 0.4 * rng.normal(size=p.shape), model.params)
    )


@functools.cache
def tuned():
    rng = np.random.default_rng(0)
    x = {name: rng.normal(size=1400) for name in ("a", "b", "noise")}
    x["kind"] = rng.choice(["p", "q", "r"], 1400)
    mean = np.sin(2 * (x["a"] + x["b"])) + (x["kind"] == "q")
    sd = 0.1 + 0.1 * (x["a"] > 0)
    y = mean + sd * rng.normal(size=1400)
    train, test = ({k: v[rows] for k, v in x.items()} for rows in (slice(400), slice(400, None)))
    truth = (np.log(sd * (2 * np.pi) ** 0.5) + ((y - mean) / sd) ** 2 / 2)[400:].mean()
    return cde.fit(train, y[:400], cde.ensemble), train, y[:400], test, y[400:], truth


@pytest.mark.study
@pytest.mark.optimised
def test_the_ensemble_beats_the_double_kernel_and_nears_the_truth():
    model, x, y, test_x, test_y, truth = tuned()
    found = -cde.log_pdf(model, test_x, test_y).mean()
    assert found < truth + 0.25
    assert found < -cde.log_pdf(cde.fit(x, y, cde.double_kernel), test_x, test_y).mean() - 0.5


@pytest.mark.study
def test_the_summary_names_members_and_covariates():
    head, first, second, covariates = repr(tuned()[0]).splitlines()
    assert head == "stack of y given a, b, noise, kind, on 400 rows"
    assert first.endswith("% adaptive_kernel")
    assert second.endswith("% trend_kernel")
    assert set(covariates.split(": ")[1].split(", ")) == {"a", "b", "kind"}


@pytest.mark.study
def test_bandwidths_and_shares_rebuild_the_model():
    model, x, y, test_x, test_y, _ = tuned()
    again = cde.ensemble(x, y, bandwidths=model.bandwidths, shares=model.shares)
    assert_allclose(
        cde.log_pdf(again, test_x, test_y), cde.log_pdf(model, test_x, test_y), atol=5e-3
    )


@pytest.mark.study
@pytest.mark.optimised
def test_the_report_has_the_loss():
    model, x, y, *_ = tuned()
    _, report = cde.select(cde.ensemble(x, y))
    assert report.converged
    assert_allclose(report.loss, cde.loo_loss(model.params, model), atol=1e-3)


@pytest.mark.lenient
def test_a_left_out_row_does_not_leak(x64):
    """Its score is that of the same model with no weight on the row."""
    x, y = ref.data(40, 2)
    model = shaken(cde.ensemble(x, y))

    @jax.jit
    def both(row):
        without = reweighted(model, 1.0 * (np.arange(40) != row))
        # The ridge stands against a total weight that is now one row smaller.
        without = without.replace(sample=without.sample.replace(size=without.sample.size - 1))
        return cde.log_pdf(without, x, y)[row], -cde.loo_loss(
            model.params, model, robust=False, rows=row[None]
        )

    for row in (0, 7, int(abs(x).sum(1).argmax())):
        assert_allclose(*both(row), atol=1e-4)


def test_full_bandwidth_matches_its_formula(x64):
    x, y = ref.data(50, 2)
    model = cde.full_bandwidth(x, y, bandwidths={"x": [0.5, 0.9], "y": 0.4})
    shape = model.bandwidths["shape"]
    # A large slope makes the warp a line.
    shape = shape | {
        "x_warp": shape["x_warp"].at[:, 0].set(30.0),
        "mixing": np.array([[0, 2.0], [-1, 0]]),
    }
    model = cde.full_bandwidth(x, y, bandwidths=model.bandwidths | {"shape": shape})
    steps = (x[:5, None] + 0.1 - x) / [0.5, 0.9] @ [[1, 0.6], [-0.3, 1]]
    weights = (1 + (steps**2).sum(2) / 5) ** -3
    assert_allclose(
        cde.pdf(model, x[:5] + 0.1, y[:5]), np.average(ref.gram(y[:5], y, 0.4), 1, weights)
    )


@pytest.mark.parametrize("name", ["full_bandwidth", "adaptive_kernel", "trend_kernel"])
def test_a_learned_estimator_matches_its_formula_away_from_its_start(name, x64):
    (x, y), weights = ref.data(50, 2), np.random.default_rng(1).uniform(0.5, 2, 50)
    model = shaken(getattr(cde, name)(x, y, weights=weights))
    formula = learned.full_bandwidth if name == "full_bandwidth" else learned.adaptive_kernel
    at = x[:9] + 0.3, y[:9] - 0.2
    expected = formula(x, y, *at, jax.device_get(model.bandwidths), weights)
    assert_allclose(cde.pdf(model, *at), expected, rtol=1e-7)


def test_a_stack_weighs_its_members_by_likelihood():
    x, y = ref.data(100)
    widths = (0.15, 1.5)
    members = [cde.double_kernel(x, y, bandwidths={"x": 0.4, "y": h}) for h in widths]
    model = cde.stack(members)
    left_out = np.array(
        [np.diag(ref.double_kernel(x, y, x, y, 0.4, h, weights=ref.others(100))) for h in widths]
    )
    best = min(np.linspace(0, 1, 101), key=lambda s: ref.mean_loss([s, 1 - s] @ left_out))
    assert_allclose(model.shares[0], best, atol=0.02)
    assert_allclose(
        cde.pdf(model, x, y), model.shares @ np.array([cde.pdf(m, x, y) for m in members]), 1e-5
    )
    held, _ = cde.select(model, fixed=["members"])
    jax.tree.map(assert_allclose, held.bandwidths, model.bandwidths)
    with pytest.raises(ValueError, match="share their data"):
        cde.stack([members[0], cde.double_kernel(x, -y)])


@pytest.mark.parametrize("estimator", [cde.double_kernel, cde.kernel_regression])
@pytest.mark.study("kernel_regression")
def test_mini_batches_average_to_the_loss_and_tune_as_well(estimator):
    model = estimator(*ref.data(200))
    halves = [cde.loo_loss(model.params, model, rows=np.arange(k, 200, 2)) for k in (0, 1)]
    assert_allclose(np.mean(halves), cde.loo_loss(model.params, model), rtol=1e-5)
    assert_allclose(cde.select(model, batch=50)[1].loss, cde.select(model)[1].loss, atol=5e-3)


@pytest.mark.study
def test_the_ensemble_under_vmap_and_bootstrap():
    xs, ys = np.stack([ref.data(40, seed=seed) for seed in range(2)], 1)

    def answer(x, y):
        model, _ = cde.select(cde.ensemble(x, y, groups=np.arange(40) // 2), max_steps=5)
        return cde.pdf(model, 0.3, 0.1)

    assert_allclose(jax.jit(jax.vmap(answer))(xs, ys)[1], answer(xs[1], ys[1]), rtol=1e-3)
    draws = cde.bootstrap(
        KEY, cde.ensemble(xs[0], ys[0]), lambda m: cde.cdf(m, 0, 0), 100, "poisson"
    )
    assert 0.03 < draws.std() < 0.2
