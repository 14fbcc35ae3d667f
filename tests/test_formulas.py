"""Every estimator against its dense formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import jaxcde as cde

X, Y = ref.data(60)
X2, Y2 = ref.data(60, 2)
W = np.random.default_rng(1).exponential(size=60)
AT, GRID = np.array([-1.1, 0.2, 0.9]), np.linspace(-2, 2, 5)
H = {"x": 0.9, "y": 1.3}
COPULA = {"x": 0.08, "y": 0.05, "margin": 0.5, "x_margin": 0.3}


@pytest.fixture(params=["float32", "float64"])
def rtol(request):
    with jax.enable_x64(request.param == "float64"):
        yield 1e-9 if request.param == "float64" else 5e-5


def plain_loss(model):
    return cde.loo_loss(model.params, model, robust=False)


@pytest.mark.parametrize("name", ref.KERNELS)
def test_kernels(name, x64):
    kernel = cde.kernels.higher_order() if name == "fourth" else name
    model = cde.double_kernel(X, Y, kernel=kernel, bandwidths=H, weights=W, form="raw")
    expected = ref.double_kernel(X, Y, AT, GRID, 0.9, 1.3, name, W)
    assert_allclose(cde.pdf(model, AT, GRID, grid=True), expected, atol=1e-9)
    below = [
        integrate.quad(ref.KERNELS[name], -9, z, points=[-1, 0, 1] if z > 1 else [min(z, -1)])[0]
        for z in np.clip((0.3 - Y) / 1.3, -8, 8)
    ]
    assert_allclose(
        cde.cdf(model, AT, 0.3), ref.row_weights(X, AT, 0.9, name, W) @ below, atol=1e-7
    )


def test_custom_kernels(x64):
    compact = cde.kernels.custom(lambda z: 7 * (1 - z * z) ** 2)
    own, named = (cde.double_kernel(X, Y, kernel=k, bandwidths=H) for k in (compact, "biweight"))
    assert_allclose(cde.cdf(own, AT, AT), cde.cdf(named, AT, AT), rtol=1e-9)
    logistic = cde.kernels.custom(log_density=lambda z: -2 * jnp.logaddexp(z / 2, -z / 2))
    model = cde.kernel_density(X, kernel=logistic, bandwidths={"x": 0.3})
    assert_allclose(cde.pdf(model, AT), stats.logistic.pdf(AT[:, None], X, 0.3).mean(1), rtol=1e-8)


def test_double_kernel(rtol):
    h = np.array([0.5, 0.8])
    model = cde.double_kernel(X2, Y2, bandwidths={"x": h, "y": 0.4}, weights=W)
    expected = ref.double_kernel(X2, Y2, X2[:3] + 0.1, GRID, h, 0.4, weights=W)
    assert_allclose(cde.log_pdf(model, X2[:3] + 0.1, GRID, grid=True), np.log(expected), atol=rtol)
    left_out = np.diag(ref.double_kernel(X2, Y2, X2, Y2, h, 0.4, weights=ref.others(60, W)))
    assert_allclose(plain_loss(model), ref.mean_loss(left_out, W), rtol=rtol)
    assert_allclose(model.bandwidths["x"], h, rtol=rtol)


def test_quantile_copula(rtol):
    model = cde.quantile_copula(X2, Y2, bandwidths=COPULA, weights=W)
    expected = ref.quantile_copula(X2, Y2, X2[:5] + 0.1, GRID, COPULA, W)
    assert_allclose(cde.pdf(model, X2[:5] + 0.1, GRID), expected, rtol=max(rtol, 1e-7))
    left_out = ref.quantile_copula(X2, Y2, X2, Y2, COPULA, W, keep=ref.others(60))
    assert_allclose(plain_loss(model), ref.mean_loss(left_out, W), rtol=max(rtol, 1e-7))


@pytest.mark.parametrize(("x", "y"), [(X, Y), (X2, Y2)])
def test_raw_quantile_copula(x, y):
    model = cde.quantile_copula(x, y, bandwidths=COPULA, form="raw")
    assert_allclose(cde.pdf(model, x, y), ref.quantile_copula(x, y, x, y, COPULA, raw=True), 5e-5)
    left_out = ref.quantile_copula(x, y, x, y, COPULA, raw=True, keep=ref.others(60))
    assert_allclose(plain_loss(model), ref.mean_loss(left_out), rtol=5e-5)


def boundary_gram(points, rows, h, boundary):
    if boundary == "reflection":
        return sum(ref.gram(points, image, h) for image in (rows, -rows, 2 - rows))
    if boundary == "normal_scores":
        scores = stats.norm.ppf(points)
        return ref.gram(scores, stats.norm.ppf(rows), h) / stats.norm.pdf(scores)[:, None]
    if boundary is None:
        return ref.gram(points, rows, h)
    a0, a1, a2 = (
        np.array(
            [[stats.norm.expect(lambda z, k=k: z**k, lb=(u - 1) / h, ub=u / h)] for u in points]
        )
        for k in range(3)
    )
    return ref.gram(points, rows, h) * (a2 - a1 * (points[:, None] - rows) / h) / (a0 * a2 - a1**2)


@pytest.mark.parametrize("boundary", [None, "reflection", "normal_scores", "local_polynomial"])
def test_copula_boundaries(boundary):
    u, v = np.array([0.02, 0.5, 0.9]), np.array([0.1, 0.4, 0.99])
    model = cde.quantile_copula(
        X, Y, kernel="gaussian", boundary=boundary, form="raw", bandwidths={"x": 0.2, "y": 0.3}
    )
    first = boundary_gram(u, ref.ranks(X, X)[:, 0], 0.2, boundary)
    second = boundary_gram(v, ref.ranks(Y, Y)[:, 0], 0.3, boundary)
    assert_allclose(cde.copula_density(model, u, v, grid=True), first @ second.T / 60, atol=5e-5)


@pytest.mark.parametrize("b", [1e-4, 0.02, 3.0])
@pytest.mark.lenient
def test_beta_masses_of_many_rows(b):
    rows, angles = special.expit(np.linspace(-15, 4, 600)), np.linspace(0, np.pi / 2, 4001)
    values = ref.gram(np.sin(angles) ** 2, rows, b, "beta") * np.sin(2 * angles)[:, None]
    found = cde.kernels.get("beta").mass(jnp.asarray(rows), jnp.asarray(b))
    assert_allclose(found, integrate.simpson(values, angles, axis=0), rtol=1e-4 + 1.2e-7 / b)


def test_density_and_regression(rtol):
    density = cde.kernel_density(X2, bandwidths={"x": 0.6}, weights=W)
    near = ref.gram(X2, X2, 0.6) * W
    assert_allclose(cde.pdf(density, X2), near.sum(1) / W.sum(), rtol=rtol)
    left_out = (near * ref.others(60)).sum(1) / (W.sum() - W)
    assert_allclose(plain_loss(density), ref.mean_loss(left_out, W), rtol=rtol)
    pairs = np.c_[Y2, Y]
    model = cde.kernel_regression(
        X2, pairs, psi=lambda y: y[0] * y[1], bandwidths={"x": 0.6}, weights=W
    )
    assert_allclose(cde.mean(model, X2), near @ (Y2 * Y) / near.sum(1), atol=rtol)
    assert_allclose(cde.moment_density(model, X2), near @ (Y2 * Y) / W.sum(), atol=rtol)


@pytest.mark.parametrize("degree", [0, 1, 2, 4])
def test_regression_degrees(degree, x64):
    model = cde.kernel_regression(X, Y, degree=degree, bandwidths={"x": 1.2}, weights=W)
    assert_allclose(cde.mean(model, AT), ref.row_weights(X, AT, 1.2, weights=W, degree=degree) @ Y)
    fitted = ref.row_weights(X, X, 1.2, weights=ref.others(60, W), degree=degree) @ Y
    assert_allclose(plain_loss(model), np.average((Y - fitted) ** 2, weights=W))


def test_local_polynomial_forms():
    fine = np.linspace(-8, 8, 4001)

    def forms(at, weights=1.0, y=fine):
        raw, plain = (
            ref.double_kernel(X, Y, at, y, 0.5, 0.4, weights=weights, degree=k) for k in (1, 0)
        )
        return raw, np.maximum(raw, 0), np.maximum(raw, 0) + 0.01 * plain

    raw, positive, tailed = forms(AT * 3)
    assert raw.min() < -0.01
    proper = tailed / np.trapezoid(tailed, fine)[:, None]
    for form, expected in {"raw": raw, "positive": positive, "proper": proper}.items():
        model = cde.local_polynomial(X, Y, form=form, bandwidths={"x": 0.5, "y": 0.4})
        assert_allclose(cde.pdf(model, AT * 3, fine, grid=True), expected, atol=1e-4)
    left_out = np.diag(forms(X, ref.others(60), Y)[2]) / np.trapezoid(
        forms(X, ref.others(60))[2], fine
    )
    assert_allclose(plain_loss(model), ref.mean_loss(left_out), atol=5e-4)


def test_local_parametric_minimises_its_squares(x64):
    model = cde.local_parametric(X, Y, form="raw", bandwidths={"x": 0.7, "y": 0.6})
    for x, y, found in zip(AT, GRID[1:4], cde.pdf(model, AT, GRID[1:4])):
        root, targets = ref.gram([x], X, 0.7)[0] ** 0.5, ref.gram([y], Y, 0.6)[0]
        best = optimize.least_squares(
            lambda t, x=x, root=root, targets=targets: (
                root * (targets - np.exp(t[0] + t[1] * (X - x)))
            ),
            [-1, 0],
            ftol=1e-14,
        )
        assert_allclose(found, np.exp(best.x[0]), rtol=2e-4)


def test_clipping_rules():
    at = np.array([0.0, 3.2])
    density, plain = ref.gram(at, X, 0.4).mean(1), ref.double_kernel(X, Y, at, GRID, 0.4, 0.5)
    assert density[1] < 0.02 < density[0]
    marginal = ref.gram(GRID, Y, 0.5).mean(1)
    for rule, sparse in {
        "marginal": marginal,
        "zero": 0 * GRID,
        "floor": plain[1] * density[1] / 0.02,
    }.items():
        model = cde.double_kernel(X, Y, bandwidths={"x": 0.4, "y": 0.5}, clip=0.02, fallback=rule)
        assert_allclose(cde.pdf(model, at, GRID, grid=True), [plain[0], sparse], rtol=1e-4)
    near = ref.gram(X, X, 0.4) * ref.others(60)
    swap = near.sum(1, keepdims=True) / 59 < 0.05
    weights = np.where(swap, ref.others(60) / 59, near / near.sum(1, keepdims=True))
    model = cde.double_kernel(X, Y, bandwidths={"x": 0.4, "y": 0.5}, clip=0.05)
    assert swap.any()
    assert_allclose(plain_loss(model), ref.mean_loss((weights * ref.gram(Y, Y, 0.5)).sum(1)), 1e-5)


def test_an_empty_window_gives_the_marginal():
    options = {"kernel": "epanechnikov", "bandwidths": H}
    marginal = ref.gram(GRID, Y, 1.3, "epanechnikov").mean(1)
    assert_allclose(cde.pdf(cde.double_kernel(X, Y, **options), 50, GRID), marginal, rtol=1e-5)
    model = cde.kernel_regression(X, Y, kernel="epanechnikov", degree=1)
    assert_allclose(cde.mean(model, 50), Y.mean(), atol=1e-5)
    assert cde.moment_density(model, 50) == 0


@pytest.mark.parametrize("option", [{"groups": np.arange(60) % 7}, {"lags": 3}])
def test_groups_and_lags_leave_together(option):
    index = np.arange(60)[:, None]
    keep = index % 7 != index.T % 7 if "groups" in option else abs(index - index.T) > 3
    model = cde.quantile_copula(X, Y, bandwidths=COPULA, **option)
    assert_allclose(
        plain_loss(model), ref.mean_loss(ref.quantile_copula(X, Y, X, Y, COPULA, keep=keep)), 5e-5
    )


def test_least_squares_of_a_density():
    model = cde.kernel_density(X, bandwidths={"x": 0.4})
    expected = (
        ref.gram(X, X, 0.4 * 2**0.5).mean()
        - 2 * (ref.gram(X, X, 0.4) * ref.others(60)).mean() * 60 / 59
    )
    assert_allclose(
        cde.loo_loss(model.params, model, criterion="least_squares", robust=False), expected, 1e-4
    )


def test_wide_data_matches_too():
    x, y = ref.data(40, 300)
    model = cde.double_kernel(x, y, bandwidths={"x": 3.0, "y": 0.5})
    near = np.exp(-((x[:, None] - x) ** 2).sum(2) / 18) * ref.others(40)
    left_out = (near * ref.gram(y, y, 0.5)).sum(1) / near.sum(1)
    assert_allclose(plain_loss(model), ref.mean_loss(left_out), rtol=1e-4)
