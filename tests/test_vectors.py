"""A vector y: joint_mixture, and the joint queries of any estimator."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, NUTS
from scipy import stats

import jaxcde as cde
from jaxcde import diagnostics
from jaxcde.distributions.gaussians import Gaussians
from jaxcde.estimators.joint.experts import Mixture
from jaxcde.estimators.joint.training import gradient

matplotlib.use("agg")
KEY = jax.random.key(0)
COVARIANCE = np.array([[1.0, 1.4], [1.4, 4.0]])
AT = np.array([0.5, -1.0])


def normals(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    return x, x[:, :1] * [1, -2] + [0, 10] + rng.multivariate_normal([0, 0], COVARIANCE, n)


def two_modes(n, seed=0):
    """The first column is uniform, and the second lies 3 above or below x."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return x, np.c_[rng.uniform(size=n), x + rng.choice([-3, 3], n) + rng.normal(0, 0.5, n)]


def mixed(n, seed=0):
    """An atom, a count and a continuous column, which depend on each other."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    z = x[:, :1] / 2 + rng.multivariate_normal(np.zeros(3), 0.3 * np.eye(3) + 0.7, n)
    return x, pd.DataFrame({"a": z[:, 0].clip(0), "b": np.floor(np.exp(z[:, 1])), "c": z[:, 2]})


TRUTH = stats.multivariate_normal([0.5, 9], COVARIANCE)


@pytest.fixture(scope="module")
def model():
    return cde.fit(*normals(3000))


@pytest.fixture(scope="module")
def boxed():
    return cde.joint_mixture(*two_modes(2000), support=([0, None], [1, None]))


def test_the_default_finds_a_normal(model):
    assert not model.margins and "joint_mixture" in str(model)
    points, at = TRUTH.rvs(8, 0), cde.predict(model, AT)
    assert_allclose(at.log_pdf(points), TRUTH.logpdf(points), atol=0.3)
    assert_allclose(at.cdf(points), TRUTH.cdf(points), atol=0.025)
    assert_allclose(at.mean(), TRUTH.mean, atol=0.1)
    assert_allclose(at.covariance(), COVARIANCE, rtol=0.1)
    assert_allclose(at.marginal(1).quantile([0.1, 0.9]), stats.norm.ppf([0.1, 0.9], 9, 2), atol=0.2)
    locations, count = at.modes()
    assert count == 1
    assert_allclose(locations[0], TRUTH.mean, atol=0.2)


@pytest.mark.optimised
@pytest.mark.study
def test_regions_and_scores_of_a_normal(model):
    (x, y), levels = normals(1000, 1), np.array([0.5, 0.9])
    # The squared distance is exponential.
    assert_allclose(cde.hdr(model, AT, levels).threshold, TRUTH.pdf(TRUTH.mean) * (1 - levels), 0.1)
    inside = np.asarray(cde.hdr(model, x, levels).contains(y))
    assert_allclose(inside.mean(0), levels, atol=0.04)
    assert_allclose(diagnostics.coverage(model, x, y, levels), inside.mean(0), atol=0.005)
    assert stats.kstest(diagnostics.ranks(model, x, y), "uniform").statistic < 0.05
    first, second = TRUTH.rvs((2, 100_000), 1)
    energy = np.hypot(*(first - y[0]).T).mean() - np.hypot(*(first - second).T).mean() / 2
    scores = diagnostics.energy_score(model, np.tile(AT, (1000, 1)), y, per_row=True)
    assert_allclose(scores[0], energy, 0.06)


@pytest.mark.study
def test_conformal_regions_mend_a_wrong_model(model):
    (held, y_held), (x, y) = normals(1000, 2), normals(1000, 3)
    assert diagnostics.coverage(model, x, y + np.array([0.8, 0]), 0.8) < 0.7
    region = diagnostics.conformal_set(model, held, y_held + np.array([0.8, 0]), x, 0.8)
    assert abs(np.mean(region.contains(y + np.array([0.8, 0]))) - 0.8) < 0.05


def test_a_box_holds_all_the_mass(boxed):
    first, second = np.linspace(0.01, 0.99, 50), np.linspace(-7, 7, 141)
    grid = np.stack(np.meshgrid(first, second, indexing="ij"), -1)
    masses = np.asarray(cde.pdf(boxed, 0.0, grid.reshape(-1, 2))).reshape(50, -1) * 0.002
    assert_allclose(masses.sum(), 1, atol=2e-3)
    assert stats.entropy(np.ones(50), masses.sum(1)) < 0.02
    draws = np.asarray(cde.sample(KEY, boxed, 0.0, 10_000))
    assert draws[:, 0].min() >= 0 and draws[:, 0].max() <= 1
    assert_allclose(draws.mean(0), np.tensordot(masses, grid, 2), atol=0.1)
    assert stats.kstest(draws[:, 0], "uniform").statistic < 0.04
    assert np.mean(abs(abs(draws[:, 1]) - 3) < 1) > 0.9


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.lenient
def test_cut_mixtures_against_scipy(seed):
    rng = np.random.default_rng(seed)
    means, roots = rng.normal(size=(3, 3)), np.tril(rng.normal(size=(3, 3, 3)), -1) + np.eye(3)
    weights, box = rng.dirichlet(np.ones(3)), np.array([[-0.5, -1e9, -1e9], [2, 1e9, 1e9]])
    laws = [stats.multivariate_normal(m, r @ r.T) for m, r in zip(means, roots)]
    mass = weights @ [np.diff(stats.norm.cdf(box[:, 0], m[0]))[0] for m in means]
    points = rng.uniform([0, -1, -1], 2, (4, 3))

    def ours(*arrays):
        mixture = Gaussians.of(*arrays)
        return jnp.exp(mixture.log_pdf(points)), mixture.joint_cdf(points)

    density, below = jax.jit(ours)(np.log(weights), means, roots, box)
    assert_allclose(density, weights @ [law.pdf(points) for law in laws] / mass, 1e-4)
    corner = [law.cdf(points, lower_limit=[-0.5, -50, -50]) for law in laws]
    assert_allclose(below, weights @ corner / mass, atol=2e-3)


def test_the_gradient_that_trains_a_mixture():
    rng = np.random.default_rng(0)
    z = np.vstack([np.ones(20), rng.normal(size=(4, 20))])
    whiteners = np.tril(0.3 * rng.normal(size=(3, 5, 5)), -1) + np.diag([1, 0.8, 1.1, 0.7, 1.3])

    def score(logs, whiteners):
        each = np.log(np.diagonal(whiteners, 0, 1, 2))[..., None] - (whiteners @ z) ** 2 / 2
        joint, gates = (np.exp(logs[:, None] + each[:, :p].sum(1)).sum(0) for p in (5, 3))
        return np.log(joint / gates).mean()

    point = rng.normal(size=3), whiteners
    change = 1e-6 * rng.normal(size=3), 1e-6 * np.tril(rng.normal(size=(3, 5, 5)))
    slopes = gradient(Mixture(*(part[None] for part in point)), z[None], 3)
    expected = score(*map(np.add, point, change)) - score(*point)
    assert_allclose(sum((a * b).sum() for a, b in zip(slopes, change)), expected, 1e-4)


def test_the_order_of_rows_and_columns(model):
    (x, y), (new_x, new_y) = normals(3000), normals(1000, 1)
    scores = np.asarray(cde.log_pdf(model, new_x, new_y))
    assert_allclose(cde.log_pdf(cde.fit(x[::-1], y[::-1]), new_x, new_y), scores, atol=2e-3)
    swapped = cde.log_pdf(cde.fit(x, y[:, ::-1]), new_x, new_y[:, ::-1])
    assert abs(np.mean(swapped - scores)) < 0.005


def test_under_transformations(model):
    x, y = normals(3, 4)
    slopes = jax.jit(lambda m: jax.vmap(jax.grad(functools.partial(cde.log_pdf, m), 1))(x, y))
    errors = y - x[:, :1] * [1, -2] - [0, 10]
    assert_allclose(slopes(model), -errors @ np.linalg.inv(COVARIANCE), 0.15, 0.15)


@pytest.mark.parametrize(
    "query",
    [
        lambda m, x: cde.sample(KEY, m, x, 500).mean(0),
        lambda m, x: cde.modes(m, x).locations[0],
        lambda m, x: cde.mean(m, x),
        lambda m, x: jnp.stack([cde.predict(m, x).marginal(k).quantile(0.3) for k in (0, 1)]),
    ],
)
@pytest.mark.study
def test_locations_move_with_x(model, query):
    slopes = jax.jit(jax.vmap(jax.jacrev(query, 1), (None, 0)))(model, AT[None])
    assert_allclose(slopes[0], [[1, 0], [-2, 0]], atol=0.15)


@pytest.mark.parametrize(
    "query",
    [
        lambda m, x, y: cde.cdf(m, x, y),
        lambda m, x, y: diagnostics.energy_score(m, x[None], y[None]),
        lambda m, x, y: cde.hdr(m, x, 0.9).log_threshold,
        lambda m, x, y: cde.covariance(m, x)[0, 1],
    ],
)
@pytest.mark.study
def test_a_shift_of_x_is_one_of_y(model, query):
    in_x, in_y = jax.jit(jax.grad(query, (1, 2)))(model, AT, np.array([1.2, 8.0]))
    assert_allclose(in_x[0], -np.dot(in_y, np.array([1, -2])), atol=0.1)


def test_a_file_holds_it(boxed, tmp_path):
    cde.save(tmp_path / "model.cde", boxed)
    loaded = cde.load(tmp_path / "model.cde")
    assert str(loaded) == str(boxed)
    assert_allclose(*(cde.sample(KEY, m, 0.0, 10_000)[:50] for m in (loaded, boxed)), atol=1e-3)


@pytest.mark.study
def test_bootstrap_draws_vary_as_estimates_do(model):
    means = cde.bootstrap(KEY, model, lambda m: cde.mean(m, AT), 200)
    errors = np.sqrt(np.diag(COVARIANCE) * (1 + AT @ AT) / 3000)
    assert_allclose(np.std(means, 0), errors, 0.35)


@pytest.mark.study
def test_it_stacks_with_a_kernel_estimator(tmp_path):
    model = cde.fit(*normals(3000), infer=False)
    both = cde.stack([cde.double_kernel(*normals(3000)), model], [1, 3])
    cde.save(tmp_path / "model.cde", both)
    each = [cde.pdf(member, AT, TRUTH.mean) for member in (both.members[0], model)]
    found = cde.pdf(cde.load(tmp_path / "model.cde"), AT, TRUTH.mean)
    assert_allclose(found, np.average(each, weights=[1, 3]), 1e-3)


@pytest.mark.parametrize("n", [2, 5, 12])
@pytest.mark.study
def test_a_handful_of_rows(n):
    assert diagnostics.log_score(cde.joint_mixture(*normals(n)), *normals(200, 1)) < 15


@pytest.mark.study
def test_numpyro_keeps_to_the_box(boxed):
    def program():
        numpyro.sample("y", cde.numpyro.ConditionalDensity(boxed, 0.0))

    chain = MCMC(NUTS(program), num_warmup=200, num_samples=1000, progress_bar=False)
    chain.run(KEY)
    first, second = np.asarray(chain.get_samples()["y"]).T
    assert stats.kstest(first, "uniform").statistic < 0.1
    assert_allclose(abs(second).mean(), 3, atol=0.2)


@pytest.mark.parametrize("margins", ["kernels", "default"])
@pytest.mark.optimised
@pytest.mark.study
def test_columns_of_several_kinds(margins, tmp_path):
    (x, y), (new_x, new_y) = mixed(1000), mixed(500, 1)
    kernels = functools.partial(cde.fit, estimator=cde.double_kernel)
    model = (
        cde.fit(x, y)
        if margins == "default"
        else cde.joint_mixture(x, y, margins=kernels, infer=True)
    )
    assert "a has an atom" in str(model) and "b is a count" in str(model)
    apart = sum(diagnostics.log_score(m, new_x, new_y[k]) for m, k in zip(model.margins, y))
    assert diagnostics.log_score(model, new_x, new_y) < apart - 0.4
    assert abs(diagnostics.coverage(model, new_x, new_y) - 0.9) < 0.04

    draws = np.asarray(cde.sample(KEY, model, [0, 0], 50_000))
    assert_array_equal(draws[:, 1], np.round(draws[:, 1]))
    both = (draws[:, :2] == 0).all(1).mean()
    assert_allclose(both, 0.25 + np.arcsin(0.7) / (2 * np.pi), atol=0.06)
    at = cde.predict(model, [0, 0])
    assert_allclose(at.marginal(["a", "b"]).pdf([0, 0]), both, atol=0.01)
    assert_allclose(at.cdf([0, 0, np.inf]), both, atol=0.01)
    assert_allclose(at.marginal("b").pdf(0), np.mean(draws[:, 1] == 0), atol=0.01)

    cde.save(tmp_path / "model.cde", model)
    logs = (cde.log_pdf(m, new_x, new_y) for m in (model, cde.load(tmp_path / "model.cde")))
    assert_allclose(*logs, atol=2e-3)


@pytest.mark.optimised
@pytest.mark.study
def test_a_category_and_an_angle(tmp_path):
    rng = np.random.default_rng(0)
    x, north = rng.normal(size=600), rng.uniform(size=600) < 0.3
    hour = (np.where(north, 0, 12) + rng.normal(size=600)) % 24
    y = pd.DataFrame({"wind": np.where(north, "north", "south"), "hour": hour})
    model = cde.fit(x, y, y_kind={"hour": cde.periodic(24)})
    at = {"wind": ["north", "north", "south", "south"], "hour": [0.5, 23.5, 12, 0]}
    truth = [0.3 * stats.norm.pdf(0.5)] * 2 + [0.7 * stats.norm.pdf(0), 0]
    assert_allclose(cde.pdf(model, 0.0, at), truth, atol=0.05)
    cde.save(tmp_path / "model.cde", model)
    assert_allclose(cde.pdf(cde.load(tmp_path / "model.cde"), 0.0, at), truth, atol=0.05)


@pytest.mark.study
def test_a_network_finds_what_no_projection_shows():
    def simulate(n, seed):
        """Six draws, whose mean and spread are y."""
        rng = np.random.default_rng(seed)
        y = rng.uniform(-1, 1, (n, 2))
        return y[:, :1] + np.exp(y[:, 1:]) * rng.normal(size=(n, 6)), y

    def summed(x):
        return np.c_[x.mean(1), np.log(x.std(1))]

    (x, y), (new_x, new_y) = simulate(5000, 0), simulate(1000, 1)
    model, ideal = (cde.joint_mixture(each, y, support=(-1, 1)) for each in (x, summed(x)))
    assert "network" in str(model)
    best = diagnostics.log_score(ideal, summed(new_x), new_y)
    assert diagnostics.log_score(model, new_x, new_y) < best + 0.08


@pytest.mark.parametrize("curve", [np.sign, np.sin, np.positive])
def test_only_curves_call_for_margins(curve):
    x, y = normals(1500)
    y, called = y + 5 * curve(2 * x), []

    def margin(x, y, **options):
        called.append(y)
        raise InterruptedError

    with contextlib.suppress(InterruptedError):
        cde.joint_mixture(x, y, margins=margin)
    assert bool(called) == (curve is not np.positive)


@pytest.mark.parametrize(("n", "d"), [(30, 10), (100, 3)])
@pytest.mark.optimised
@pytest.mark.study
def test_small_samples_are_not_overconfident(n, d):
    covered = []
    for rng in map(np.random.default_rng, range(4)):
        x, y = rng.normal(size=(n + 300, d)), rng.multivariate_normal([0, 0], COVARIANCE, n + 300)
        covered.append(diagnostics.coverage(cde.fit(x[:n], y[:n]), x[n:], y[n:]))
    assert 0.85 < np.mean(covered) < 0.96


@pytest.mark.study
def test_a_kernel_estimator_answers_joint_queries():
    (x, y), widths = normals(50), np.array([0.7, 1.5])
    model = cde.double_kernel(x, y, bandwidths={"x": 1, "y": widths})
    weights = np.exp(-((x - AT) ** 2).sum(1) / 2)
    below = np.average(stats.norm.cdf([1, 9], y, widths).prod(1), weights=weights)
    assert_allclose(cde.cdf(model, AT, [1, 9]), below, atol=0.01)
    covariance = np.cov(y.T, aweights=weights, ddof=0) + np.diag(widths**2)
    assert_allclose(cde.covariance(model, AT), covariance, 0.01, 0.05)


def test_pictures(boxed):
    axes = cde.plot.corner(boxed, 0.0, truth=[0.5, 3])
    assert axes.shape == (2, 2) and axes[1, 0].get_ylabel() == "y[1]"
    inner = cde.plot.contours(boxed, 0.0).collections[-1].get_paths()[0]
    assert inner.contains_points([[0.5, 3], [0.5, -3], [0.5, 0]]).tolist() == [True, True, False]
    with pytest.raises(ValueError, match="single x"):
        cde.plot.contours(boxed, [0.0, 1.0])
    matplotlib.pyplot.close("all")


def test_what_it_refuses(model):
    x, y = normals(50)
    for message, call in {
        "from 2 to 32": lambda: cde.fit(x, np.tile(y, 17)),
        "needs `margins`": lambda: cde.joint_mixture(*mixed(50), infer=True),
        "only with the `basis`": lambda: cde.fit(x, y, bandwidths={"x": 1}),
        "cannot be traced": lambda: jax.jit(cde.joint_mixture)(x, y),
        "censored needs one": lambda: cde.fit(x, y, censored=x[:, 0] > 0),
        "which column": lambda: cde.fit(x, y, atoms=0),
        "the same rows": lambda: cde.joint_mixture(
            x, y, margins=[cde.double_kernel(x, y[:, 0])] * 2
        ),
        "marginal": lambda: cde.quantile(model, AT, 0.5),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
