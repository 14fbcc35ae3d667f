"""Kernel densities with a width for each row, or a bandwidth matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import stats

import jaxcde as cde

X, Y = ref.data(60)
PAIRS, WIDTHS = np.c_[X, 10 * Y], np.random.default_rng(1).uniform(0.3, 3, 60)
MATRIX = np.array([[0.2, 1.5], [1.5, 20]])


def test_a_width_for_each_row():
    model, at = cde.kernel_density(X, bandwidths={"x": 0.3}, widths=WIDTHS), np.linspace(-3, 3, 7)
    kernels = stats.norm(X, 0.3 * WIDTHS)
    assert_allclose(cde.pdf(model, at), kernels.pdf(at[:, None]).mean(1), rtol=1e-5)
    below = kernels.cdf(np.asarray(cde.quantile(model, [0.01, 0.6]))[:, None]).mean(1)
    assert_allclose(below, [0.01, 0.6], atol=1e-5)
    assert_allclose(cde.variance(model), X.var() + kernels.var().mean(), rtol=1e-5)


def test_a_matrix_and_widths(tmp_path):
    cde.save(tmp_path / "m", cde.kernel_density(PAIRS, matrix=MATRIX, widths=WIDTHS))
    model = cde.load(tmp_path / "m")
    kernels = [stats.multivariate_normal(row, MATRIX * w**2) for row, w in zip(PAIRS, WIDTHS)]
    expected = np.mean([kernel.pdf(PAIRS[:5] + 0.1) for kernel in kernels], 0)
    assert_allclose(cde.pdf(model, PAIRS[:5] + 0.1), expected, rtol=1e-4)
    covariance = np.cov(PAIRS.T, bias=True) + MATRIX * (WIDTHS**2).mean()
    assert_allclose(cde.variance(model), np.diag(covariance), rtol=1e-4)
    assert_allclose(np.cov(cde.sample(jax.random.key(0), model, shape=2000).T), covariance, 0.1)
    second = stats.norm.cdf(3, PAIRS[:, 1], 20**0.5 * WIDTHS).mean()
    assert_allclose(cde.predict(model).marginal(1).cdf(3), second, atol=1e-4)


@pytest.mark.parametrize("narrow", [0.1, 0.01, 0.001])
def test_the_default_follows_a_spike_beside_a_wide_normal(narrow, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2400) * rng.choice([narrow, 3], 2400)
    truth = np.log(stats.norm.pdf(x[400:, None], 0, [narrow, 3]).mean(1)).mean()
    model = cde.fit(x[:400])
    assert cde.log_pdf(model, x[400:]).mean() > truth - 0.08
    cde.save(tmp_path / "m", model)
    assert_allclose(
        cde.log_pdf(cde.load(tmp_path / "m"), x[400:]), cde.log_pdf(model, x[400:]), atol=1e-3
    )


def test_the_default_takes_categories_beside_numbers():
    grades = np.digitize(Y, [-1, 1])
    model = cde.kernel_density(
        np.c_[X, grades], kinds=["continuous", "ordered"], widths="neighbours"
    )
    grid = np.stack(np.meshgrid(np.linspace(-10, 10, 401), range(3)), -1).reshape(-1, 2)
    assert_allclose(cde.pdf(model, grid).sum() / 20, 1, atol=1e-3)


def test_options_of_a_plain_kernel_keep_one_bandwidth():
    assert cde.fit(X, bandwidths={"x": 0.4}, fixed=["x"]).bandwidths == pytest.approx({"x": 0.4})


@pytest.mark.study
def test_its_loss_is_that_of_its_left_out_densities():
    rng = np.random.default_rng(0)
    rows, weights = rng.uniform(size=(150, 2)) ** 2, rng.exponential(size=150)
    model = cde.kernel_density(rows, widths="neighbours", support=(0, 1), weights=weights)

    def by_densities(params):
        return -jnp.average(cde.left_out(model.replace(params=params)).log_pdf(rows), 0, weights)

    found = jax.value_and_grad(cde.loo_loss)(model.params, model, robust=False)
    expected = jax.value_and_grad(by_densities)(model.params)
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-4, 1e-5), found, expected)
