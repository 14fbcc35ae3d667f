"""The lattice against exact sums, on every row and in every query."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcde as cde
from jaxcde.distributions import mixture
from jaxcde.engine import lattice, nearby
from jaxcde.engine.gauss import normal_table
from jaxcde.sums import grid

N = 2000
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, N))
Y = np.sin(2 * X) + 0.4 * NOISE
RESPONSES = {
    "plain": Y,
    "heavy tails": Y + RNG.standard_cauchy(N),
    "an outlier": np.r_[Y[1:], 1e6],
    "an atom": np.where(Y < 0.8, 0, Y),
    "rounded": Y.round(),
    "far clusters": Y + 300 * (NOISE > 1),
    "a function": X + 1e-3 * NOISE,
}
WEIGHTS = RNG.exponential(size=N) * (np.arange(N) % 9 > 0)
LEVELS = RNG.integers(3, size=N)
KINDS = ["continuous", "continuous", "unordered"]
MODELS = {
    "double kernel": lambda y, **o: cde.double_kernel(X, y, weights=WEIGHTS, **o),
    "copula": lambda y, **o: cde.quantile_copula(X, y, **o),
    "bounded density": lambda y, **o: cde.kernel_density(abs(y), support=(0, None), **o),
    "three axes": lambda y, **o: cde.double_kernel(np.c_[X, NOISE, LEVELS], y, kinds=KINDS, **o),
}


@jax.jit
def scores(model):
    def loss(params):
        values = model.replace(params=params).left_out(None, True)
        return jnp.maximum(values, -20).mean(), values

    return jax.grad(loss, has_aux=True)(model.params)


def both(build, *arguments, **options):
    return (build(*arguments, engine=engine, **options) for engine in ("lattice", "xla"))


def assert_close(found, expected, tolerance=1e-3):
    error = abs(found - expected) / np.maximum(1, abs(expected))
    assert np.where(found == expected, 0, error).max() < tolerance


def check_every_row(name, steps):
    for y in RESPONSES.values():
        models = list(both(MODELS[name], y))
        for step in steps:
            params = {key: value + step for key, value in models[0].params.items()}
            found, expected = (scores(model.replace(params=params)) for model in models)
            assert_close(found[1], expected[1])
            jax.tree.map(lambda a, b: assert_close(a, b, 3e-3), found[0], expected[0])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.study
def test_every_row_at_every_bandwidth(name):
    check_every_row(name, (-1.0, 0.0, 4.0) + (-2.5,) * (name != "copula"))


@pytest.mark.study
def test_every_row_of_a_narrow_copula(x64):
    """In float32 the exact sum of so narrow a beta kernel is itself off by 2e-3."""
    check_every_row("copula", (-2.5, -1.5, 4.0))


@pytest.mark.lenient
def test_most_sums_come_from_the_lattice_and_its_bound_holds():
    x = cde.double_kernel(X, Y, bandwidths={"x": 0.2}).kernel("x")
    y = cde.double_kernel(X, np.where(Y < 0, 0, Y), bandwidths={"y": 0.2}).kernel("y")
    points = RNG.uniform(-3, 3, (2, 500)).astype("f4")

    @jax.jit
    def sums(weights):
        readings = [grid.Reading(w, weights, 160, p, None) for w, p in zip((x, y), points)]
        return grid.lattice_sums(readings, weights)

    values, errors = sums(jnp.ones(N))
    z = [(p[:, None] - np.float64(w.data.T)) / np.exp(w.params) for w, p in zip((x, y), points)]
    expected = np.exp(-(z[0] ** 2 + z[1] ** 2) / 2).sum(1)
    assert (abs(values - expected) <= errors + 1e-12).all()
    assert (errors < grid.TOLERANCE * values)[expected > 30].mean() > 0.8


def test_equal_rows_do_not_drift():
    n = 10**6
    stencil = lattice.Stencil(jnp.zeros(n, "int32"), jnp.full(n, 0.3), jnp.ones(n, bool))
    assert_allclose(lattice.spread([stencil], jnp.ones(n), (6,)).sum(), n, rtol=1e-3)


@pytest.mark.lenient
def test_a_plane_is_spread_within_the_bound():
    """Rows heaped at one place in their cell, so that no errors cancel."""
    nodes, n = np.arange(64) / lattice.FINE, 100
    kernel = np.exp(-((nodes[:, None] - nodes) ** 2) / 2)
    spread = jax.jit(lambda stencils: lattice.spread(stencils, jnp.ones(n), (64, 64)))
    for shares in (0.0, 0.999), (0.5, 0.5), (0.2, 0.9):
        rows = [lattice.Stencil(jnp.full(n, 30), jnp.full(n, s), jnp.ones(n, bool)) for s in shares]
        bump = np.outer(*(np.exp(-((nodes - (32 + s) / lattice.FINE) ** 2) / 2) for s in shares))
        error = abs(kernel @ np.float64(spread(rows)) @ kernel / n - bump)
        assert (error < 2 * lattice.ERROR * bump**0.5).all()


def test_a_density_of_given_bandwidth_sorts_its_rows_only_for_a_loss():
    x, y = ref.data(40_000)
    rows, at = np.r_[np.c_[x, y][1:], [[30, 30]]], np.c_[np.r_[X[:20], 30], np.r_[Y[:20], 30.1]]
    model = cde.kernel_density(rows, bandwidths={"x": 0.3})
    expected = stats.norm.pdf(at[:, None], rows, 0.3).prod(2).mean(1)
    assert_allclose(cde.pdf(model, at), expected, 1e-3)
    assert "sample" not in vars(model)
    eager = cde.kernel_density(rows, bandwidths={"x": 0.3}, basis=model.basis)
    assert_allclose(model.sample.y.ties.gap, eager.sample.y.ties.gap, 1e-2)
    assert np.array_equal(model.sample.copies.values, eager.sample.copies.values)
    assert_allclose(pickle.loads(pickle.dumps(model)).bandwidths["x"], 0.3, 1e-6)


def test_tiles_hold_every_row_once():
    tiles = nearby.tiling(RNG.standard_cauchy((1001, 3)))
    assert np.array_equal(np.sort(tiles[tiles < 1001]), np.arange(1001))


@pytest.mark.parametrize("sd", [1e-3, 0.2])
@pytest.mark.lenient
def test_smooth_ranks_inside_and_beyond_the_table(sd):
    rows = jnp.asarray(RESPONSES["far clusters"])
    found = normal_table(rows, jnp.ones(N) / N, jnp.asarray(sd))
    assert found.overflows == (sd < 0.01)
    expected = stats.norm.cdf(np.float64(rows)[:, None], np.float64(rows), sd).mean(1)
    assert_allclose(found(rows), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["double kernel", "copula"])
@pytest.mark.study("copula")
def test_queries(name):
    at, y = np.r_[np.linspace(-3, 3, 38), 50, np.nan], np.r_[np.inf, np.linspace(-4, 4, 39)]

    @jax.jit
    def ask(model):
        return (
            cde.log_pdf(model, at, y, grid=True),
            cde.pdf(model, at, y),
            cde.cdf(model, at, y),
            cde.quantile(model, at, [0.05, 0.5]),
            cde.mean(model, at),
        )

    for response in ("plain", "heavy tails", "far clusters"):
        for found, expected in zip(*map(ask, both(MODELS[name], RESPONSES[response]))):
            assert_allclose(found, expected, 1e-3, 1e-3)


@pytest.mark.optimised
@pytest.mark.study
def test_tables_of_a_large_sample_are_binned(monkeypatch, recompile):
    def ask(y):
        model = cde.local_polynomial(np.tile(X, 33), np.tile(y, 33), bandwidths={"y": 0.3})
        return cde.quantile(model, [0.0, 1.0], [0.1, 0.5])

    responses = RESPONSES["plain"], RESPONSES["an outlier"], RESPONSES["heavy tails"]
    found = [ask(y) for y in responses]
    monkeypatch.setattr(mixture, "NODES", 10**6)
    recompile()
    assert_allclose(found, [ask(y) for y in responses], atol=1e-4)


@pytest.mark.study
def test_derivatives_in_the_data_and_the_queries():
    def total(engine, y, weights, at):
        model = cde.double_kernel(X[:300], y, weights=weights, engine=engine)
        asked = cde.log_pdf(model, at, at).sum() + cde.quantile(model, at, 0.3).sum()
        return 300 * cde.loo_loss(model.params, model) + asked

    gradient = jax.jit(jax.grad(total, (1, 2, 3)), static_argnums=0)
    arguments = Y[:300], 1 + WEIGHTS[:300], jnp.array([0.0, 1, 6])
    for found, expected in zip(gradient("lattice", *arguments), gradient("xla", *arguments)):
        assert_close(found, expected, 1e-2)


@pytest.mark.optimised
@pytest.mark.study
def test_auto_takes_it_for_a_large_fit_and_is_right():
    x, y = ref.data(150_000)
    model = cde.fit(x, y, cde.double_kernel)
    assert model.lattice(len(x) ** 2) and not model.search_space().batched
    h = {key: float(value) for key, value in model.bandwidths.items()}
    assert 0.04 < h["x"] < 0.2 and 0.08 < h["y"] < 0.3
    found = np.asarray(cde.log_pdf(model, x, y))
    rows = np.r_[np.argsort(found)[:40], np.argsort(-abs(x))[:20], :20]
    near = stats.norm.logpdf(x[rows, None], x, h["x"])
    joint = special.logsumexp(near + stats.norm.logpdf(y[rows, None], y, h["y"]), 1)
    assert_close(found[rows], joint - special.logsumexp(near, 1))


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (cde.double_kernel, {"kernel": "biweight"}, "Gaussian and beta"),
        (cde.double_kernel, {"kinds": cde.periodic(3)}, "periodic"),
        (cde.double_kernel, {"lags": 1}, "lags"),
        (lambda x, y, **o: cde.double_kernel(np.c_[x, x, x], y, **o), {}, "3 continuous"),
        (cde.local_polynomial, {}, "serves double_kernel"),
        (cde.ensemble, {}, "serves double_kernel"),
    ],
)
def test_naming_it_where_it_cannot_run_is_an_error(build, options, cause):
    with pytest.raises(ValueError, match=cause):
        build(X, Y, engine="lattice", **options)


@pytest.mark.study
def test_the_table_of_a_bounded_density_wider_than_its_data():
    rows, at = RNG.exponential(size=20_000), np.linspace(0, 5, 20)
    model = cde.kernel_density(rows, support=(0, None), bandwidths={"x": 10}, engine="xla")
    assert_allclose(cde.predict(model).pdf(at), cde.pdf(model, at), 1e-4)
