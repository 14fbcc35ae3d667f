"""Confidence bands and tests of dependence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import stats

import jaxcde as cde
from jaxcde.engine import tiles
from jaxcde.inference import quadratic

KEY = jax.random.key(0)
TRUTH = cde.simulate.heteroscedastic()
XS, YS, LEVELS = np.linspace(-1, 1, 5), np.linspace(-2, 2, 17), np.array([0.25, 0.5, 0.75])
X, Y = map(np.asarray, TRUTH.sample(KEY, 600))


def holds(band, true):
    return ((band.lower <= true) & (true <= band.upper)).all()


def width(band):
    return np.asarray(band.upper - band.lower)


def repeat(function, count):
    return jax.jit(lambda keys: jax.lax.map(function, keys))(jax.random.split(KEY, count))


@pytest.mark.study
@pytest.mark.optimised
def test_coverage_with_selected_bandwidths_where_the_textbook_band_fails():
    true = {
        "pdf": (YS, TRUTH.pdf(XS[:, None], YS)),
        "cdf": (YS[4:-4], TRUTH.cdf(XS[:, None], YS[4:-4])),
        "quantile": (
            LEVELS,
            TRUTH.mean(XS)[:, None] + TRUTH.scale(XS)[:, None] * stats.norm.ppf(LEVELS),
        ),
        "mean": (None, TRUTH.mean(XS)),
        "slope": (None, 2 * np.cos(2 * XS)),
    }

    def one(key):
        first, second = jax.random.split(key)
        model, _ = cde.select(cde.double_kernel(*TRUTH.sample(first, 400)))
        bands = {
            of: cde.confidence_band(second, model, XS, y, of, draws=300)
            for of, (y, _) in true.items()
        }
        estimate = bands["pdf"].estimate
        draws = (
            cde.bootstrap(second, model, lambda m: cde.pdf(m, XS, YS, grid=True), 100) - estimate
        )
        reach = jnp.quantile((abs(draws) / draws.std(0)).max((1, 2)), 0.95) * draws.std(0)
        textbook = holds(cde.Band(estimate, estimate - reach, estimate + reach), true["pdf"][1])
        widths = {of: jnp.median(band.upper - band.lower) for of, band in bands.items()}
        return {of: holds(band, true[of][1]) for of, band in bands.items()}, widths, textbook

    covered, widths, textbook = repeat(one, 100)
    assert textbook.mean() < 0.5
    for of, most in {"pdf": 1.0, "cdf": 0.4, "quantile": 1.0, "mean": 0.6, "slope": 2.5}.items():
        assert covered[of].mean() >= 0.92
        assert np.median(widths[of]) < most


@pytest.mark.study
@pytest.mark.optimised
def test_a_plain_density_is_covered_at_its_bound():
    grid = np.linspace(0, 4, 17)

    def one(key):
        model, _ = cde.select(
            cde.kernel_density(jax.random.exponential(key, (500,)), support=(0, None))
        )
        return holds(
            cde.confidence_band(jax.random.fold_in(key, 1), model, grid, draws=300), np.exp(-grid)
        )

    assert repeat(one, 100).mean() >= 0.92


@pytest.mark.parametrize("estimator", ["quantile_copula", "local_polynomial", "ensemble"])
@pytest.mark.study("ensemble", "quantile_copula")
def test_other_estimators_take_a_tuned_pilot(estimator):
    model = getattr(cde, estimator)(X, Y)

    @jax.jit(compiler_options={"xla_gpu_exclude_nondeterministic_ops": True})
    def both(model):
        return cde.confidence_band(KEY, model, XS, YS), cde.pdf(model, XS, YS, grid=True)

    band, density = both(model)
    assert_allclose(band.estimate, density)
    assert holds(band, band.estimate)
    assert holds(band, TRUTH.pdf(XS[:, None], YS))
    assert np.median(width(band)) < 1


def test_levels_pointwise_bands_and_missing_queries():
    model = cde.fit(X, Y, cde.kernel_regression, degree=1)
    usual, loose, pointwise = (
        cde.confidence_band(KEY, model, np.r_[XS, np.nan], **o)
        for o in ({}, {"level": 0.5}, {"uniform": False})
    )
    assert (width(loose)[:5] < width(usual)[:5]).all()
    assert (width(pointwise)[:5] < width(usual)[:5]).all()
    assert np.isnan(width(usual)).tolist() == [False] * 5 + [True]


@pytest.mark.parametrize(("of", "y"), [("pdf", 0.0), ("mean", None)])
def test_a_band_widens_across_a_gap(of, y):
    model = cde.double_kernel(X + 3 * np.sign(X), Y, bandwidths={"x": 0.15, "y": 0.2})
    inside, edge, middle = width(cde.confidence_band(KEY, model, [3.5, 2.7, 0.0], y, of))
    assert 2 * inside < edge < middle


@pytest.mark.study
def test_pools_weights_and_groups_give_the_width_of_the_distinct_rows():
    h = {"bandwidths": {"x": 0.15, "y": 0.2}}
    plain = width(cde.confidence_band(KEY, cde.double_kernel(X, Y, **h), XS, YS))
    x, y = np.repeat(X, 4), np.repeat(Y, 4)
    for option in ({"weights": np.arange(2400) % 4 == 0}, {"groups": np.arange(2400) // 4}):
        found = width(cde.confidence_band(KEY, cde.double_kernel(x, y, **option, **h), XS, YS))
        assert_allclose(found.mean(), plain.mean(), rtol=0.12)


def test_a_band_does_not_depend_on_the_tiles(monkeypatch):
    model = cde.double_kernel(X, Y)
    expected = cde.confidence_band(KEY, model, XS, YS)
    for module in (tiles, quadratic):
        monkeypatch.setattr(module, "tile_size", lambda: 100)
    assert_allclose(
        cde.confidence_band(
            KEY, model, XS, YS, scheme=lambda k, n: jax.random.exponential(k, (n,))
        ),
        expected,
        atol=1e-5,
    )


def test_categories_are_not_pooled_and_chances_stay_under_one():
    group = np.arange(600) % 3
    y = Y - np.sin(2 * X) + 2 * (group == 1) > 0
    model = cde.double_kernel(
        group, y, kinds="unordered", y_kind="unordered", levels=4, bandwidths={"x": 0.7}
    )
    band = cde.confidence_band(KEY, model, [0, 1, 2, 3], True)
    assert holds(band, np.array([0.5, 0.999, 0.5, 0.01]))
    assert (band.lower[3], band.upper.max()) == (0, 1)


@pytest.mark.study
def test_a_batch_of_bands():
    xs, ys = np.stack([ref.data(100, seed=seed) for seed in range(2)], 1)

    def upper(x, y):
        return cde.confidence_band(KEY, cde.double_kernel(x, y), XS, YS, "cdf", draws=50).upper

    assert_allclose(jax.jit(jax.vmap(upper))(xs, ys)[1], upper(xs[1], ys[1]), atol=1e-4)


@pytest.mark.study
@pytest.mark.optimised
def test_the_tests_hold_their_size_and_have_power():
    def p_values(key):
        keys = jax.random.split(key, 3)
        first, second, noise = jax.random.normal(keys[0], (3, 200))
        x = {"a": first, "b": 0.6 * first + 0.8 * second}
        group = 1 * jax.random.bernoulli(keys[1], jax.nn.sigmoid(first))

        def at(effect):
            y = jnp.sin(2 * first) + 0.4 * noise
            verdicts = (
                cde.independence_test(
                    keys[2], cde.double_kernel(x, noise + effect * first**2), draws=200
                ),
                cde.covariate_test(
                    keys[2], cde.double_kernel(x, y + effect / 2 * x["b"]), "b", draws=200
                ),
                cde.group_test(
                    keys[2],
                    cde.double_kernel(first, y + effect * group * noise),
                    group,
                    levels=2,
                    draws=200,
                ),
            )
            return jnp.stack([verdict.p_value for verdict in verdicts])

        return jax.lax.map(at, jnp.array([0.0, 0.8]))

    size, power = (np.asarray(repeat(p_values, 400)) <= 0.05).mean(0)
    assert ((size > 0.015) & (size < 0.08)).all()
    assert (power > 0.8).all()


def test_groups_by_name_and_unknown_columns():
    model = cde.double_kernel(X, Y)
    assert cde.group_test(KEY, model, np.where(np.sin(2 * X) < Y, "above", "below")).p_value < 0.002
    with pytest.raises(ValueError, match="not among"):
        cde.covariate_test(KEY, model, "age")
