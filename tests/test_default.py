"""The default `fit`: its honesty, the tables that it takes, and how it extrapolates."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcde as cde
from jaxcde.estimators.kriging.additive import fit_additive
from jaxcde.estimators.kriging.neighbours import Covariance, krige, nearest
from jaxcde.estimators.kriging.rows import FOLDS, fold_weights
from jaxcde.estimators.kriging.terms import RAMP

KEY = jax.random.key(0)
NOISE = stats.norm.entropy()


def held_out(model, x, y):
    """The log score, and how often 90% intervals cover."""
    given = cde.predict(model, x)
    low, high = np.asarray(given.quantile([0.05, 0.95])).T
    return -np.asarray(given.log_pdf(y)).mean(), ((low < y) & (y < high)).mean()


def judged(law, n, seeds=3):
    """Held out, the score and the coverage. Then the same two, as the model reports them."""
    found = []
    for seed in range(seeds):
        x, y = law(np.random.default_rng(seed), n + max(500, n // 8))
        model = cde.fit(x[:n], y[:n])
        own = cde.diagnostics.log_score(model), cde.diagnostics.coverage(model, level=0.9)
        found.append([*held_out(model, x[n:], y[n:]), *map(float, own)])
    return np.mean(found, 0)


def linear(d, slope):
    def law(rng, n):
        x = rng.normal(size=(n, d))
        return x, slope * x[:, 0] + rng.normal(size=n)

    return law


def decay(rng, n):
    rate = rng.uniform(0.5, 3, n)
    return 2 * np.exp(-rate[:, None] * np.linspace(0, 3, 50)) + 0.1 * rng.normal(size=(n, 50)), rate


def with_identifier(rng, n):
    x = pd.DataFrame({"x": rng.normal(size=n), "id": [f"row {k}" for k in rng.permutation(n)]})
    return x, x["x"].to_numpy() + rng.normal(size=n)


LAWS = {
    "noise, 100 by 10": (linear(10, 0), 100, NOISE),
    "a line, 100 by 10": (linear(10, 1), 100, NOISE),
    "a line, 30 by 1": (linear(1, 1), 30, NOISE + 0.1),
    "a line, 500 by 50": (linear(50, 1), 500, NOISE),
    "a line, 500 by 300": (linear(300, 1), 500, NOISE),
    "a line, 40,000 by 3": (linear(3, 1), 40_000, NOISE - 0.08),
    "an identifier": (with_identifier, 400, NOISE),
    "a rate of decay": (decay, 400, np.inf),
}


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.study
@pytest.mark.optimised
def test_it_is_neither_overconfident_nor_told_so(name):
    law, n, best = LAWS[name]
    score, coverage, own_score, own_coverage = judged(
        law, n, 1 if n > 500 else 24 if n < 100 else 3
    )
    assert score < best + 0.13
    assert 0.85 < coverage < 0.95
    assert abs(own_score - score) < 0.15
    assert abs(own_coverage - coverage) < 0.05


def table(n, seed):
    """Being missing raises y by 3. Most of the firms occur once."""
    rng = np.random.default_rng(seed)
    firms = np.where(
        rng.random(n) < 0.1, 100 + 1000 * seed + np.arange(n), rng.integers(12, size=n)
    )
    x = pd.DataFrame(
        {
            "a": rng.normal(size=n),
            "noise": rng.normal(size=n),
            "job": rng.choice(["clerk", "nurse", None], n),
            "firm": [f"firm {k}" for k in firms],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "hour": rng.uniform(0, 24, n),
        }
    )
    x.loc[rng.random(n) < 0.2, "a"] = np.nan
    mean = x["a"].fillna(3) + (x["job"] == "nurse") + (firms < 6) + np.cos(x["hour"] * np.pi / 12)
    mean += (x["day"] - pd.Timestamp("2020-01-01")).dt.days / 450
    return x, mean.to_numpy() + 0.5 * rng.normal(size=n)


OPTIONS = {"kinds": {"hour": cde.periodic(24)}}


@functools.cache
def tabular():
    return cde.fit(*table(400, 0), **OPTIONS), *table(500, 1)


def test_a_table_as_it_comes():
    model, x, y = tabular()
    score, coverage = held_out(model, x, y)
    assert score < NOISE + np.log(0.5) + 0.2
    assert 0.85 < coverage < 0.95
    assert_allclose(held_out(model, x[x.columns[::-1]], y), (score, coverage))


def test_the_summary_names_the_covariates_that_matter():
    model = tabular()[0]
    head, covariates = repr(model).splitlines()
    assert head == "local_kriging of y given a, noise, job, firm, day, hour, on 400 rows"
    names = [part.split()[0] for part in covariates.split(": ")[1].split(", ")]
    assert names[0] == "a" and set(names) == {"a", "job", "firm", "day", "hour"}
    assert model.relevance[1] < 0.01 and 0.7 < model.relevance.sum() <= 1 + 1e-6
    assert model.bandwidths["x"][1] > model.bandwidths["x"][0]


def test_what_is_unknown_widens_the_answer_or_is_refused():
    model, x, _ = tabular()
    known = x.assign(firm="firm 1")
    usual = np.mean(cde.variance(model, known))
    assert np.mean(cde.variance(model, known.assign(firm="new"))) > 1.2 * usual
    assert np.mean(cde.variance(model, known.assign(hour=np.nan))) > 1.5 * usual
    assert np.isfinite(cde.mean(model, dict(x) | {"job": None})).all()
    with pytest.raises(ValueError, match="unknown level 'smith'"):
        cde.mean(model, x.assign(job="smith"))
    bare = np.array([[np.nan, 0, "nurse", "firm 1", 18_500, 3]] * 500, object)
    bare[0, 1] = np.nan  # This column had no missing value.
    assert np.isnan(cde.mean(model, bare)).tolist() == [True] + [False] * 499


def test_files_and_bandwidths_rebuild_it(tmp_path):
    model, x, y = tabular()
    cde.save(tmp_path / "m", model)
    again = cde.local_kriging(*table(400, 0), bandwidths=model.bandwidths, **OPTIONS)
    for other in (cde.load(tmp_path / "m"), again):
        assert_allclose(held_out(other, x, y), held_out(model, x, y), atol=1e-4)


def test_bands_and_tests_use_the_complete_rows():
    x, y = ref.data(120)
    gaps = np.arange(120) % 4 == 0
    models = (
        cde.local_kriging(np.where(gaps, np.nan, x), y + 9 * gaps),
        cde.double_kernel(x[~gaps], y[~gaps]),
    )
    found, expected = (cde.independence_test(KEY, model).statistic for model in models)
    assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.study
@pytest.mark.optimised
def test_more_levels_than_the_limit():
    x, y = with_identifier(np.random.default_rng(0), 12_000)
    assert held_out(cde.fit(x[:11_000], y[:11_000]), x[11_000:], y[11_000:])[0] < NOISE + 0.05


@pytest.mark.study
def test_it_extrapolates_with_ever_wider_intervals():
    rng = np.random.default_rng(0)
    x = rng.random(200)
    model = cde.fit(x, 10 * x + rng.normal(size=200))
    low, median, high = np.asarray(cde.quantile(model, [0.5, 1, 1.2, 1.5, 2], [0.05, 0.5, 0.95])).T
    assert (np.diff(median) > 0).all() and (np.diff((high - low)[1:]) > 0).all()
    assert high[2] > 12


@pytest.mark.study
def test_tails_follow_the_local_scale():
    rng = np.random.default_rng(0)
    volatility = rng.lognormal(0, 0.4, 200)
    model = cde.fit(volatility, volatility * rng.standard_t(5, 200))
    assert (np.diff(cde.quantile(model, [0.5, 1, 1.5, 2, 6], 0.001)) < 0).all()


def test_a_row_has_no_part_in_the_fold_that_scores_it():
    """Not in its additive model, its neighbours or its kernels."""
    x, y = ref.data(200)
    model, row = cde.fit(x, y), np.argsort(y)[100]
    sample = model.sample.replace(order=np.asarray(model.sample.ranking()))
    moved = sample.replace(y=sample.y.replace(values=sample.y.values.at[row].add(0.5)))
    other = np.flatnonzero(sample.folds(FOLDS) != sample.folds(FOLDS)[row])
    other = other[abs(x[other] - x[row]).argmin()]
    first, second = (
        cde.left_out(model.replace(sample=each), [row, other]).mean() for each in (sample, moved)
    )
    assert abs(first[0] - second[0]) < 1e-5 < abs(first[1] - second[1])


def test_the_report_has_the_loss():
    model, report = cde.select(cde.local_kriging(*ref.data(200)))
    assert report.converged
    assert_allclose(report.loss, cde.loo_loss(model.params, model), atol=1e-3)


@pytest.mark.study
def test_groups_are_left_out_whole():
    rng = np.random.default_rng(0)
    groups = np.arange(1000) // 5
    x, y = (rng.normal(size=200)[groups] + 0.01 * rng.normal(size=1000) for _ in range(2))
    model = cde.fit(x[:200], y[:200], groups=groups[:200])
    score, coverage = held_out(model, x[200:], y[200:])
    assert score < NOISE + 0.3 and coverage > 0.8


@pytest.mark.study
def test_no_answer_jumps_as_the_neighbours_change():
    x, y = ref.data(200)
    means = np.asarray(cde.mean(cde.fit(x, y), np.linspace(0, 0.2, 2000)))
    assert abs(np.diff(means)).max() < 2e-3


@pytest.mark.study
def test_it_runs_under_vmap_and_bootstrap_and_stacks():
    xs, ys = np.stack([ref.data(40, seed=seed) for seed in range(2)], 1)

    def answer(x, y):
        return cde.pdf(cde.local_kriging(x, y), 0.3, 0.1)

    assert_allclose(jax.jit(jax.vmap(answer))(xs, ys)[1], answer(xs[1], ys[1]), rtol=1e-3)
    members = cde.local_kriging(xs[0], ys[0]), cde.double_kernel(xs[0], ys[0])
    draws = cde.bootstrap(KEY, members[0], lambda m: cde.cdf(m, 0, 0), 100, "poisson")
    assert 0.03 < draws.std() < 0.2
    average = np.mean([cde.pdf(member, 0.3, 0.1) for member in members])
    assert_allclose(cde.pdf(cde.stack(members, [1, 1]), 0.3, 0.1), average, rtol=1e-4)


@pytest.mark.study
def test_it_tunes_under_jit():
    x, y = ref.data(40)

    def answer(x, y):
        return cde.pdf(cde.select(cde.local_kriging(x, y), max_steps=5)[0], 0.3, 0.1)

    assert_allclose(jax.jit(answer)(x, y), answer(x, y), rtol=1e-2)


@pytest.mark.lenient
def test_the_kriging_matches_its_formula(x64):
    """Dense, with the shared level as a part of the covariance."""
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(32, 3))
    steps = steps[np.argsort((steps**2).sum(1))]
    weights, targets, models = (
        rng.uniform(0.5, 2, 32),
        rng.normal(size=32),
        0.3 * rng.normal(size=(33, 2)),
    )
    p = Covariance(*0.5 * rng.normal(size=7))._replace(outlying=20.0)
    found = krige(p, steps, weights, targets, models[:32], models[32], 0.7, False)

    def covariance(squares):
        long = np.exp(-(squares ** (0.3 + 0.7 * special.expit(p.power + 1))) / 2)
        return np.average([long, long**8], 0, special.expit([2 - p.short, p.short - 2]))

    squares, nugget, level = (steps**2).sum(1), np.exp(2 * p.nugget - 0.5), np.exp(p.constant - 2)
    fade = np.minimum((squares[-1] - squares) / (squares[-1] - squares[-5]), 1)[:-1]
    uneven = np.exp((1.4 + 0.6 * p.unevenness) * (models[:31, 1] - models[32, 1]))
    among = covariance(((steps[:31, None] - steps[:31]) ** 2).sum(2))
    np.fill_diagonal(among, (1 + nugget * uneven / weights[:31]) / fade**2)
    across = covariance(squares[:31]) + level
    solved = np.linalg.solve(among + level, across)
    residuals = (targets - (1 + 0.3 * p.trend) * models[:32, 0])[:31] / 0.7
    assert_allclose(found.correction, solved @ residuals, atol=1e-4)
    assert_allclose(found.variance, 1 + level + nugget - solved @ across, atol=1e-4)


@pytest.mark.lenient
def test_the_additive_mean_is_a_ridge_regression(x64):
    """With noise this even, Huber's loss is the square."""
    x = np.random.default_rng(0).normal(size=(200, 2))
    model = cde.local_kriging(x, x[:, 0])
    targets = np.sin(x[:, 0]) + np.resize([-3, 3], 200)
    weights, ridge = np.asarray(fold_weights(model.sample)), np.full((3, 2, 4), 5.0)
    found = jax.jit(fit_additive)(model.terms, model.sample, weights, targets, ridge)
    kind, column, place, rate, (_, low, high, _) = jax.device_get(model.terms)
    z = (x - x.mean(0)) / x.std(0)
    lines = np.clip(z, low, high) + np.arcsinh(3 * (z - np.clip(z, low, high))) / 3
    ramps = np.tanh((z[:, column] - place) * rate)[:, kind == RAMP] / 2
    basis = np.c_[np.ones(200), lines, ramps]
    for own, coefficients in zip(weights, found.coefficients):
        gram = basis.T * own @ basis + np.diag([0] + [5] * (basis.shape[1] - 1))
        expected = np.linalg.solve(gram, basis.T @ (own * targets))
        assert_allclose(coefficients[0, : len(expected)], expected, atol=1e-3)


def test_blocks_find_the_nearest_rows_exactly():
    closeness = np.random.default_rng(0).normal(size=2**14).astype("f4")
    closeness[40:60] += 4  # Many in one block.
    assert jax.jit(nearest)(closeness).tolist() == np.argsort(-closeness)[:32].tolist()
