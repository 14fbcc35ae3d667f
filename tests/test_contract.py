"""What holds for every conditional estimator and kernel."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxcde as cde

rng = np.random.default_rng(0)
X = rng.normal(size=120)
Y = 5 + 3 * (X + rng.choice([-2, 2], 120) + 0.5 * rng.normal(size=120))
AT = np.array([-0.5, 1.0, 50.0])
FINE = np.r_[-900:-30:0.5, -30:40:0.01, 40:900:0.5]
LEVELS = np.array([0.001, 0.3, 0.5, 0.999])
H = {"x": 0.6, "y": 1.8}
WIDE = {"x": 1.2, "y": 4.0}


def copula(**options):
    return functools.partial(cde.quantile_copula, **options)


def double(**options):
    return functools.partial(cde.double_kernel, **{"bandwidths": WIDE} | options)


MAIN = {
    "double_kernel": double(bandwidths=H),
    "quantile_copula": copula(bandwidths={"x": 0.05, "y": 0.02, "margin": 2.0}),
    "local_polynomial": functools.partial(cde.local_polynomial, bandwidths=H),
    "local_parametric": functools.partial(cde.local_parametric, bandwidths=H),
    "default": cde.fit,
}
VARIANTS = {
    "default, bounded": functools.partial(cde.local_kriging, support=(Y.min(), 20)),
    "ensemble, bounded": functools.partial(cde.ensemble, support=(Y.min(), 20)),
    "mixed stack": lambda x, y: cde.stack(
        [cde.full_bandwidth(x, y), cde.adaptive_kernel(x, y)], [1, 3]
    ),
    **{
        name: double(kernel=name)
        for name in ("epanechnikov", "biweight", "triweight", "triangular", "uniform")
    },
    "beta": double(y_kernel="beta", support=(-15, 25), bandwidths={"y": 0.01}),
    "bounded": double(support=(Y.min(), None)),
    "fourth order": double(kernel=cde.kernels.higher_order()),
    "clipped": double(clip=0.01),
    "quadratic": functools.partial(cde.local_polynomial, degree=2, bandwidths=WIDE),
    "copula, cut": copula(kernel="epanechnikov", margin_kernel="biweight"),
    "copula, bounded": copula(kernel="gaussian", boundary="reflection", support=(Y.min(), 20)),
    "copula, scores": copula(kernel="gaussian", boundary="normal_scores"),
    "copula, linear": copula(kernel="epanechnikov", boundary="local_polynomial"),
}


@functools.cache
def tabulated(name):
    model = (MAIN | VARIANTS)[name](X, Y)
    density = np.asarray(cde.pdf(model, AT, FINE, grid=True), float)
    return model, density, integrate.cumulative_trapezoid(density, FINE, initial=0)


def mass_below(running, points):
    return np.array([np.interp(p, FINE, row) for p, row in zip(np.asarray(points), running)])


@pytest.mark.parametrize("name", MAIN | VARIANTS)
@pytest.mark.study(
    "default, bounded",
    "ensemble, bounded",
    "local_parametric",
    "copula, linear",
    "copula, scores",
    "copula, bounded",
    "mixed stack",
)
def test_the_density_is_proper_and_the_quantile_inverts_its_integral(name):
    model, density, running = tabulated(name)
    assert density.min() >= 0
    assert_allclose(running[:, -1], 1, atol=1e-3)
    assert_allclose(mass_below(running, cde.quantile(model, AT, LEVELS)), [LEVELS] * 3, atol=1e-3)


@pytest.mark.parametrize("name", [*MAIN, "beta", "bounded", "clipped"])
@pytest.mark.study("local_parametric")
def test_the_cdf_is_its_integral(name):
    model, _, running = tabulated(name)
    points = np.r_[-np.inf, FINE[::250], np.inf, np.nan]
    found = np.asarray(cde.cdf(model, AT, points, grid=True))
    assert_allclose(found[:, 1:-2], running[:, ::250], atol=1e-3)
    assert_allclose(found[:, [0, -2, -1]], [[0, 1, np.nan]] * 3, atol=1e-5)


@pytest.mark.parametrize("name", [*MAIN, "bounded", "triangular"])
@pytest.mark.study("local_parametric")
def test_moments(name):
    model, density, _ = tabulated(name)
    mean = np.trapezoid(density * FINE, FINE)
    assert_allclose(cde.mean(model, AT), mean, atol=5e-3)
    assert_allclose(cde.variance(model, AT), np.trapezoid(density * FINE**2, FINE) - mean**2, 5e-3)
    if name != "local_parametric":
        assert_allclose(
            cde.expect(model, AT, jnp.cos), np.trapezoid(density * np.cos(FINE), FINE), atol=1e-3
        )


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.study("local_parametric")
def test_far_queries(name):
    model, density, _ = tabulated(name)
    found = np.asarray(cde.log_pdf(model, [1, 50, 1, 1e30, np.nan, 1], [2, 2, 400, 2, 2, np.inf]))
    assert_allclose(np.exp(found[:2]), density[1:, abs(FINE - 2).argmin()], rtol=1e-3, atol=1e-30)
    assert np.isfinite(found[:4]).all()
    assert np.isnan(found[4])
    assert found[5] == -np.inf
    near, far = cde.effective_size(model, [0, 50])
    assert near > 20
    assert far < 1e-6


@pytest.mark.parametrize(
    "name", ["double_kernel", "quantile_copula", "local_polynomial", "default"]
)
def test_modes_regions_and_samples(name):
    model, density, running = tabulated(name)
    locations, count = cde.modes(model, AT)
    for row, found, number in zip(density, np.asarray(locations), count):
        if name == "default" and row.max() < 0.02:  # Far out, it is too wide for the grid.
            continue
        peak = (row[1:-1] > row[:-2]) & (row[1:-1] >= row[2:]) & (row[1:-1] > 1e-6 * row.max())
        assert_allclose(found[:number], FINE[1:-1][peak], atol=0.03)
        assert np.isnan(found[number:]).all()

    intervals, count = map(np.asarray, cde.hdr(model, AT, [0.5, 0.9]))
    assert count[0, 0] == 2
    ends = mass_below(running, intervals)
    assert_allclose(np.nansum(ends[..., 1] - ends[..., 0], -1), [[0.5, 0.9]] * 3, atol=1e-3)
    for row, edges in zip(density, intervals[:, 0].reshape(3, -1)):
        edges = edges[~np.isnan(edges)]
        assert (np.diff(edges) > 0).all()
        assert np.ptp(np.interp(edges, FINE, row)) < 0.01 * row.max()

    draws = cde.sample(jax.random.key(0), model, AT, (2, 500))
    assert draws.shape == (2, 500, 3)
    assert (
        stats.kstest(mass_below(running, draws.reshape(-1, 3).T).ravel(), "uniform").pvalue > 0.01
    )


@pytest.mark.parametrize("name", ["double_kernel", "quantile_copula", "ensemble"])
@pytest.mark.study("quantile_copula", "ensemble")
def test_a_vector_response(name):
    noise = np.random.default_rng(2).normal(size=120)
    y = np.c_[X + noise, 10 * noise + np.random.default_rng(3).normal(size=120)]
    model = getattr(cde, name)(X, y)
    axes = np.meshgrid(np.linspace(-7, 7, 141), np.linspace(-60, 60, 121), indexing="ij")
    grid = np.stack(axes, -1).reshape(-1, 2)
    mass = np.asarray(cde.pdf(model, 0.5, grid)) * 0.1
    product = mass @ grid.prod(1)
    assert_allclose(mass.sum(), 1, atol=1e-3)
    assert_allclose(cde.mean(model, 0.5), mass @ grid, atol=0.02)
    assert_allclose(cde.expect(model, 0.5, jnp.prod), product, rtol=0.01)
    draws = np.asarray(cde.sample(jax.random.key(0), model, 0.5, 2000))
    assert abs(draws.prod(1).mean() - product) < 4 * draws.prod(1).std() / 2000**0.5
    with pytest.raises(ValueError, match="one response"):
        cde.quantile(model, 0.5, 0.5)


def test_a_plain_density_answers_without_covariates():
    model = cde.kernel_density(Y, bandwidths={"x": 2})
    below = stats.norm.cdf(np.asarray(cde.quantile(model, LEVELS))[:, None], Y, 2).mean(1)
    assert_allclose(below, LEVELS, atol=1e-5)
    assert_allclose(cde.cdf(model, 4.0), stats.norm.cdf(4, Y, 2).mean(), rtol=1e-5)
    assert_allclose([cde.mean(model), cde.variance(model)], [Y.mean(), Y.var() + 4], rtol=1e-5)
    assert_allclose(cde.effective_size(model, 4.0), np.exp(-((Y - 4) ** 2) / 8).sum(), rtol=1e-5)
    assert cde.sample(jax.random.key(0), model, shape=3).shape == (3,)


def test_shapes():
    x, y = ref.data(20, 2)
    one, two = cde.double_kernel(x[:, :1], y[:, None]), cde.double_kernel(x, y)
    assert cde.pdf(one, 0, 0).shape == cde.pdf(two, [0, 0], 0).shape == ()
    assert cde.pdf(one, x[:2, :1], y[:2]).shape == cde.pdf(two, x[:2], y[:2, None]).shape == (2,)
    assert cde.pdf(two, x[:1], y).shape == cde.pdf(two, x, y[:1]).shape == (20,)
    assert cde.pdf(two, x[:1], y, grid=True).shape == (1, 20)
    assert cde.pdf(two, x[:0], y[:0]).shape == (0,)
    assert cde.quantile(two, x, 0.5).shape == (20,)
    assert cde.quantile(two, x[0], [0, 1]).tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("name", ["double_kernel", "quantile_copula"])
@pytest.mark.study("quantile_copula")
def test_tables_resolve_narrow_laws_and_outliers(name):
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    y = np.r_[1e6, (x + 0.01 * noise)[1:]]
    h = {"x": 0.005, "y": 0.004} if name == "double_kernel" else {"x": 3e-5, "y": 3e-5}
    model = getattr(cde, name)(x, y, bandwidths=h)
    intervals, count = cde.hdr(model, 0.3, 0.9)
    assert_allclose(
        np.diff(cde.cdf(model, 0.3, intervals[:count].ravel()))[::2].sum(), 0.9, atol=2e-3
    )
