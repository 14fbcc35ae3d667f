"""`predict` and its `Distribution`, against the exact functions and closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcde as cde

KEY = jax.random.key(0)
X, Y = ref.data(120)
AT, GRID = np.array([-0.5, 1.0, 2.5]), np.linspace(-4, 5, 37)
LEVELS = np.array([0.001, 0.3, 0.5, 0.999])
H = {"x": 0.4, "y": 0.5}
MODELS = {
    "double_kernel": lambda: cde.double_kernel(X, Y, bandwidths=H),
    "quantile_copula": lambda: cde.quantile_copula(X, Y),
    "default": lambda: cde.fit(X, Y),
    "bounded": lambda: cde.ensemble(X, Y, support=(Y.min(), 20)),
}


@functools.cache
def predicted(name="double_kernel"):
    model = MODELS[name]()
    return model, cde.predict(model, AT)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.study("bounded", "default", "quantile_copula")
def test_a_table_agrees_with_the_exact_functions(name):
    model, table = predicted(name)
    for query, rtol, atol in (("pdf", 2e-3, 1e-5), ("log_pdf", 2e-3, 2e-3), ("cdf", 0, 1e-5)):
        exact = getattr(cde, query)(model, AT, GRID, grid=True)
        assert_allclose(getattr(table, query)(GRID, grid=True), exact, rtol, atol)
    assert np.isfinite(table.log_pdf(19.0)).all()


def test_queries_against_a_mixture_of_normals():
    model, table = predicted()
    weights = ref.row_weights(X, AT, H["x"])
    mean = weights @ Y
    assert_allclose(table.mean(), mean, atol=1e-5)
    assert_allclose(table.variance(), weights @ Y**2 - mean**2 + 0.25, 1e-4)
    assert_allclose(table.expect(jnp.cos), weights @ np.cos(Y) * np.exp(-0.125), atol=1e-5)
    z = (np.float64(table.quantile(LEVELS))[..., None] - Y) / H["y"]
    assert_allclose((weights[:, None] * stats.norm.cdf(z)).sum(2), [LEVELS] * 3, atol=1e-6)
    above = (weights[:, None] * (Y * stats.norm.sf(z) + H["y"] * stats.norm.pdf(z))).sum(2)
    assert_allclose(table.expected_shortfall(LEVELS), above / (1 - LEVELS), 1e-3, 1e-4)
    below = (mean[:, None] - above) / LEVELS
    assert_allclose(table.expected_shortfall(LEVELS, "lower"), below, 1e-3, 1e-4)
    assert_allclose(table.sample(KEY, 5), cde.sample(KEY, model, AT, 5), atol=1e-4)


def test_its_size_does_not_grow_with_the_rows():
    def size(n):
        table = jax.eval_shape(lambda x, y: cde.predict(cde.ensemble(x, y), AT), *ref.data(n))
        return [leaf.shape for leaf in jax.tree.leaves(table)]

    assert size(50) == size(100_000)


def test_it_is_indexed_and_mapped_as_an_array_is():
    table = predicted()[1]
    means = np.asarray(table.mean())
    for index in (1, -1, slice(1, None), [2, 0, 2], AT > 0, jnp.array([1]), slice(0)):
        assert_allclose(table[index].mean(), means[index], atol=1e-6, strict=True)
    assert len(table) == len(list(table)) == 3 and table[0].shape == ()
    assert table[0].pdf(GRID).shape == (37,) and table.pdf(AT).shape == table.pdf(0.0).shape == (3,)
    assert_allclose(jax.jit(jax.vmap(lambda one: one.mean()))(table), means, atol=1e-6)
    assert_allclose(jax.jit(lambda k: table[k].mean())(2), means[2], atol=1e-6)
    with pytest.raises(IndexError):
        table[3]


def test_it_differentiates():
    model = predicted()[0]
    found = jax.jit(jax.grad(lambda x: cde.predict(model, x).mean()))(0.3)
    assert_allclose(found, ref.slope(lambda x: ref.row_weights(X, [x], 0.4) @ Y, 0.3, 1), 1e-3)


def test_a_missing_x_stays_in_its_place():
    table = cde.predict(predicted()[0], [0.0, np.nan, 1.0])
    assert np.isnan(table.quantile(LEVELS)).all(1).tolist() == [False, True, False]
    assert table.hdr(0.5).count.tolist() == [1, 0, 1]
    assert np.isnan(table.pooled().mean()) and np.isfinite(table.pooled([1, 0, 1]).mean())


def test_a_pooled_distribution_is_the_average():
    rng = np.random.default_rng(0)
    x, weights = rng.lognormal(size=(2, 120))
    table = cde.predict(cde.double_kernel(x, 10 * x + Y - X, bandwidths=H), x)
    pooled, grid = table.pooled(weights), np.linspace(0, 60, 37)
    for query, atol in (("cdf", 1e-4), ("pdf", 1e-4)):
        expected = np.average(getattr(table, query)(grid, grid=True), 0, weights)
        assert_allclose(getattr(pooled, query)(grid), expected, atol=atol)
    assert_allclose(pooled.mean(), np.average(table.mean(), weights=weights), 1e-3)


@pytest.mark.parametrize("name", ["double_kernel", "local_kriging"])
@pytest.mark.study
def test_so_is_that_of_a_skewed_response(name):
    y = np.exp(Y if name == "double_kernel" else 2 * Y)
    table, grid = cde.predict(getattr(cde, name)(X, y), X), np.sort(y)
    expected = table.pdf(grid, grid=True).mean(0)
    assert_allclose(table.pooled().pdf(grid), expected, atol=1e-3 * expected.max())


def test_a_discrete_response():
    y = 10 * np.digitize(Y, [-1, 0, 1])
    table = cde.predict(cde.double_kernel(X, y, y_kind="ordered"), AT)
    chances = np.float64(table.pdf([0, 10, 20, 30], grid=True))
    assert_allclose(table.pooled().pdf([0, 10, 20, 30]), chances.mean(0), 1e-5)
    beyond = np.diff(np.clip(chances.cumsum(1), 0.6, 1), prepend=0.6)
    assert_allclose(table.expected_shortfall(0.6), beyond @ [0, 10, 20, 30] / 0.4, 1e-5)
    lower = 0.6 * table.expected_shortfall(0.6, "lower")
    assert_allclose(lower, table.mean() - beyond @ [0, 10, 20, 30], atol=1e-4)


@pytest.mark.parametrize("estimator", [cde.double_kernel, cde.quantile_copula])
@pytest.mark.study("quantile_copula")
def test_marginals_of_a_vector(estimator):
    joint = cde.predict(estimator(X, pd.DataFrame({"a": Y, "b": 3 * (X - Y)})), AT)
    fine = np.linspace(-20, 20, 401)
    density = np.asarray(joint.pdf({"a": 0.3, "b": fine}, grid=True))
    assert_allclose(joint.marginal("a").pdf(0.3), np.trapezoid(density, fine), 1e-3)
    if estimator is cde.double_kernel:
        swapped = joint.marginal(["b", "a"]).pdf(np.c_[fine, 0 * fine + 0.3], grid=True)
        assert_allclose(swapped, density, 1e-4, 1e-9)
        pooled, mean = joint.pooled([1, 0, 3]), np.average(joint.mean(), 0, [1, 0, 3])
        assert_allclose(pooled.mean(), mean, atol=1e-5)
        assert_allclose(pooled.marginal(1).mean(), mean[1], atol=1e-3)
        assert_allclose(pooled.sample(KEY, 2000).mean(0), mean, atol=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_rough_densities_keep_their_masses(seed):
    rng = np.random.default_rng(seed)
    y = [rng.standard_cauchy(120), np.exp(X + 3 * (Y - X)), np.r_[1e6, Y[1:]]][seed]
    model = cde.double_kernel(X, y, bandwidths={"x": 1, "y": 0.05})
    table = cde.predict(model, AT)
    assert_allclose(table.mean(), cde.mean(model, AT), 2e-3)
    for x, points in zip(AT, table.quantile(LEVELS[:3])):
        assert_allclose(cde.cdf(model, x, points), LEVELS[:3], atol=1e-3)


@pytest.mark.parametrize("y", [Y, np.round(Y), Y - X], ids=["plain", "heaped", "unrelated"])
def test_a_table_with_a_knot_at_its_centre_has_a_mass_of_1(y):
    table = cde.predict(cde.ensemble(X, y), np.linspace(-2, 2, 120))
    assert_allclose(table.items[0].masses.sum(1), 1, atol=1e-4)


def test_many_x_go_through_their_tables_in_parts(monkeypatch):
    model, table = predicted()
    monkeypatch.setattr(cde.queries.exact, "TABLES_AT_ONCE", 2)
    assert_array_equal(cde.hdr(model, AT, 0.5).count, table.hdr(0.5).count)
    assert_allclose(cde.hdr(model, AT, 0.5).intervals, table.hdr(0.5).intervals, atol=1e-5)


def test_bad_input():
    table = predicted()[1]
    for call, cause in (
        (lambda: table.expected_shortfall(0.9, "left"), "tail='left'"),
        (lambda: table.expected_shortfall(1.0), "between 0 and 1"),
        (lambda: table.pooled([1, 2]), "weights has shape"),
        (lambda: table.pooled([0, 0, 0]), "positive weight"),
        (lambda: table.marginal(1), "not among"),
        (lambda: table.pdf([1, 2]), "grid=True"),
        (lambda: cde.predict(cde.kernel_regression(X, Y), AT), "regression"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
